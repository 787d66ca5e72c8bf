"""Real PostgreSQL, PgBouncer, Redis and S3 servers on loopback.

`shared(kind)` starts one on first use, for all processes of a run. `own(kind)` gives one that a test may stop
and start. Both work inside `a_run()`, which conftest.py enters, and none outlives it.
"""

import fcntl
import json
import os
import pwd
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

from tests.support import programs

_RUN = "COUNTERFOIL_TEST_RUN"
_START_SECONDS = 120


@contextmanager
def a_run():
    if _RUN in os.environ:  # this is one of its workers
        yield
        return
    directory = Path(tempfile.mkdtemp(prefix="counterfoil-servers-"))
    directory.chmod(0o711)
    os.environ[_RUN] = str(directory)
    try:
        with (directory / "alive").open("w") as alive:
            fcntl.lockf(alive, fcntl.LOCK_EX)
            yield
    finally:
        del os.environ[_RUN]
        for keeper in directory.glob("*.keeper"):
            with programs.locked(keeper):
                pass
        for record in directory.glob("S3*.ports"):  # SeaweedFS always puts sockets in /tmp
            for port in json.loads(record.read_text()):
                for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    left.unlink()
        shutil.rmtree(directory)


def shared(kind, **settings):
    directory = Path(os.environ[_RUN], kind.__name__)
    record = directory.with_suffix(".ports")
    with programs.locked(directory.with_suffix(".starting")):
        if record.exists():
            return kind(directory, json.loads(record.read_text()), **settings)
        return _started(kind, directory, settings)


@contextmanager
def own(kind, **settings):
    server = _started(kind, Path(os.environ[_RUN], f"{kind.__name__}-{secrets.token_hex(4)}"), settings)
    try:
        yield server
    finally:
        server.stop()
        shutil.rmtree(server.directory)


def _started(kind, directory, settings, tries=3):
    server = kind(directory, _free_ports(kind.port_count), **settings)
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(0o700)
    os.chown(directory, server.user_id, -1)
    server.prepare()
    try:
        server.start()
    except ChildProcessError:  # another program may have taken a port first
        if tries == 1:
            raise
        return _started(kind, directory, settings, tries - 1)
    directory.with_suffix(".ports").write_text(json.dumps(server.ports))
    return server


def _free_ports(count):
    """From below the range that clients draw on, so that a stopped server finds its port free again."""
    ports = []
    with ExitStack() as held:
        while len(ports) < count:
            probe, port = held.enter_context(socket.socket()), 20_000 + secrets.randbelow(12_000)
            try:
                probe.bind(("127.0.0.1", port))
                ports.append(port)
            except OSError:
                continue
    return ports


class Server:
    port_count = 1

    def __init__(self, directory, ports, **settings):
        self.directory, self.ports, self.port, self.settings = directory, ports, ports[0], settings
        self.user_id = os.geteuid() or pwd.getpwnam("nobody").pw_uid
        self.log = directory / "log"

    def prepare(self):
        pass

    def start(self):
        locks = [self.directory.with_name("alive"), self.directory.with_suffix(".keeper")]
        keeper = [sys.executable, "-IS", Path(__file__).with_name("keeper.py"), *locks, str(self.user_id)]
        with self.log.open("a") as log:
            self._keeper = subprocess.Popen(
                [*keeper, *self.command()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.directory,
                env={"PATH": os.environ["PATH"], "HOME": str(self.directory), "LC_ALL": "C"},
                start_new_session=True,
            )
        deadline = time.monotonic() + _START_SECONDS
        while not self._is_ready():
            if self._keeper.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise ChildProcessError(
                    f"{type(self).__name__} did not start:\n{self.log.read_text()[-3000:]}"
                )
            time.sleep(0.05)

    def _is_ready(self):
        try:
            self.ping()
        except Exception:
            return False
        return True

    def stop(self):
        """End the server abruptly, as a crash would. `start` brings it back with its data and its port."""
        self._keeper.terminate()
        self._keeper.wait()


class Postgres(Server):
    """`settings` are PostgreSQL's. A crash of the server alone loses nothing without fsync, so it is off."""

    user, password = "agent", "made-up-password"

    def prepare(self):
        (self.directory / "password").write_text(self.password)
        (self.directory / "password").chmod(0o644)
        options = ["--auth=scram-sha-256", "--pwfile=password", "--encoding=UTF8", "--no-sync"]
        cheap_logins = ["--set", "scram_iterations=1"]
        collation = ["--locale=C", "--locale-provider=icu", "--icu-locale=en-US"]  # as most real ones sort
        subprocess.run(
            [programs.find("initdb"), "-D", "data", "-U", self.user, *options, *cheap_logins, *collation],
            cwd=self.directory,
            user=self.user_id,
            check=True,
            capture_output=True,
        )

    def command(self):
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 200,
            "fsync": "off",
            "autovacuum": "off",  # it would walk every test's tables, and each wipe would wait for it
            **self.settings,
        }
        return [programs.find("postgres"), "-D", "data", *(f"--{k}={v}" for k, v in settings.items())]

    def url(self, database="postgres"):
        return f"postgresql://{self.user}:{self.password}@127.0.0.1:{self.port}/{database}"

    def connect(self, database="postgres"):
        import psycopg

        return psycopg.connect(self.url(database), autocommit=True)

    def ping(self):
        self.connect().close()

    def schema(self):
        """The URL of a new store. It is cheaper than a database, and goes with the server."""
        return f"{self.url()}?schema=test_{secrets.token_hex(6)}"

    @contextmanager
    def database(self):
        """The URL of a new, empty database."""
        name = f"test_{secrets.token_hex(6)}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name} STRATEGY FILE_COPY")
        yield self.url(name)
        with self.connect() as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


class PgBouncer(Server):
    """In transaction mode, with few server connections, before the `postgres` in its settings."""

    def prepare(self):
        postgres = self.settings["postgres"]
        (self.directory / "users").write_text(f'"{postgres.user}" "{postgres.password}"\n')
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        for name in ("users", "pgbouncer.ini"):
            (self.directory / name).chmod(0o644)

    def command(self):
        return [programs.find("pgbouncer"), "pgbouncer.ini"]

    def before(self, url):
        """The way through PgBouncer to the database at `url`."""
        return url.replace(f":{self.settings['postgres'].port}/", f":{self.port}/")

    def ping(self):
        socket.create_connection(("127.0.0.1", self.port)).close()


class Redis(Server):
    """`settings` are Redis's. By default it loses nothing."""

    password = "made-up-password"

    def command(self):
        settings = {"bind": "127.0.0.1", "port": self.port, "requirepass": self.password, "save": ""}
        settings |= {"appendonly": "yes", "appendfsync": "always", **self.settings}
        options = [part for name, value in settings.items() for part in (f"--{name}", str(value))]
        return [programs.find("redis-server"), *options]

    def url(self):
        return f"redis://:{self.password}@127.0.0.1:{self.port}/0"

    def client(self):
        import redis

        return redis.Redis.from_url(self.url(), retry=None)

    def ping(self):
        with self.client() as client:
            client.ping()


class S3(Server):
    """SeaweedFS, which lets in whoever signs with `environment`'s made-up keys."""

    port_count = 8
    key, secret = "made-up-key", "made-up-secret"

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def environment(self):
        """What points an AWS client at this server, and keeps it from looking for credentials elsewhere."""
        return {
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ALLOW_HTTP": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def prepare(self):
        credentials = [{"accessKey": self.key, "secretKey": self.secret}]
        identity = {
            "name": "tests",
            "credentials": credentials,
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (self.directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        (self.directory / "s3.json").chmod(0o644)

    def command(self):
        names = [
            f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
        ]
        return [
            *(programs.find("weed"), "server", "-dir=.", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none"),
            *("-master.volumeSizeLimitMB=256", "-volume.max=2000", "-volume.minFreeSpace=0"),
            *(f"-{name}={port}" for name, port in zip(names, self.ports, strict=True)),
        ]

    def request(self, method, path, body=b""):
        """A signed request, for what a test does behind the product's back. Returns the reply's body."""
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        signed = AWSRequest(method, f"{self.endpoint}/{path}", {"content-type": "text/xml"}, body)
        S3SigV4Auth(Credentials(self.key, self.secret), "s3", "us-east-1").add_auth(signed)
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, f"/{path}", body, dict(signed.headers))
            reply = connection.getresponse()
            content = reply.read()
        if reply.status >= 400:
            raise OSError(f"{method} /{path} was answered with {reply.status}: {content!r}")
        return content

    def ping(self):
        if b"<Name>ready</Name>" not in self.request("GET", ""):
            self.request("PUT", "ready")
        self.request("PUT", "ready/ping", b"x" * 4096)

    def bucket(self, *, versioned=False):
        """The name of a new, empty bucket."""
        name = f"test-{secrets.token_hex(6)}"
        self.request("PUT", name)
        if versioned:
            enabled = b"<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>"
            self.request("PUT", f"{name}?versioning=", enabled)
        return name
