from counterfoil.hosts.clients.process import HostProcess
from counterfoil.hosts.clients.stores import store_of_the_hooks
from counterfoil.hosts.resident.home import Home
from counterfoil.hosts.resident.setups import Setup, Setups


def test_a_gateway_takes_the_store_of_its_hosts_hooks_except_in_an_excluded_project(tmp_path, monkeypatch):
    setups = Setups(excluded=[str(tmp_path / "private")])
    setups.put(Setup(host="codex", project=None, store="/theirs"))
    Home().path.mkdir()
    Home().setups.write_text(setups.encode())

    def store_under(program, directory):
        monkeypatch.setattr(HostProcess, "find", lambda: HostProcess(1, [program], str(directory), {}))
        return store_of_the_hooks()

    assert store_under("/usr/bin/codex", tmp_path / "open") == "/theirs"
    assert store_under("/usr/bin/codex", tmp_path / "private/src") is None
    assert store_under("/usr/bin/gemini", tmp_path / "open") is None
