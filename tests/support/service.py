"""A team's web service that mounts the inspector, on two workers behind HAProxy."""

import socket
import threading
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import uvicorn
from starlette.applications import Starlette
from starlette.responses import HTMLResponse, RedirectResponse
from starlette.routing import Mount, Route

import counterfoil
import counterfoil.inspector
from counterfoil.web.addresses import listen, url_of
from tests.support import programs, services

STAFF = {"ann": "owner", "val": "viewer"}
STRIPPED, MOUNTED = "/tools", "/ops/our agents"


class Service(NamedTuple):
    inspector: str  # its address through the proxy, with no slash at the end
    worker: str  # the origin of one worker, to a browser another site


class Proxy(services.Server):
    """It takes turns between the workers, strips a prefix without telling them, and rewrites Host."""

    def command(self):
        workers = "\n".join(f"  server w{port} 127.0.0.1:{port}" for port in self.settings["workers"])
        (settings := self.directory / "haproxy.cfg").write_text(f"""
global
  maxconn 200
  nbthread 1
listen service
  mode http
  bind 127.0.0.1:{self.port}
  timeout connect 5m
  timeout client 5m
  timeout server 5m
  option http-server-close
  balance roundrobin
  http-request return status 404 unless {{ path_beg {STRIPPED}/ }}
  http-request replace-path ^{STRIPPED}(.*) \\1
  http-request set-header X-Forwarded-Host %[req.hdr(host)]
  http-request set-header Host service.internal
{workers}
""")
        settings.chmod(0o644)
        return [programs.find("haproxy"), "-db", "-f", str(settings)]

    def ping(self):
        socket.create_connection(("127.0.0.1", self.port)).close()


def _application(store):
    def log_in(request):
        if not (name := request.query_params.get("name")):
            return HTMLResponse('<form><input name="name" aria-label="Your name"></form>')
        response = RedirectResponse(f".{MOUNTED}/", 303)
        response.set_cookie("staff", name)
        return response

    async def authenticate(request):
        if not (role := STAFF.get(name := request.cookies.get("staff"))):
            return RedirectResponse(f"{STRIPPED}/login", 303)
        return counterfoil.Caller(name=f"{name}@example.com", role=role, tenant=store.tenant)

    inspector = counterfoil.inspector.app(store, authenticate=authenticate)
    return Starlette(routes=[Route("/login", log_in), Mount(MOUNTED, inspector)])


@contextmanager
def running(app):
    """Serves an ASGI application on loopback until the block ends, and gives its origin."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none"))
    with listen() as listener:
        origin, thread = url_of(listener), threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield origin
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def behind_a_proxy(location):
    programs.find("haproxy")
    with ExitStack() as stack:
        stores = [stack.enter_context(counterfoil.open(location)) for _ in range(2)]
        workers = [stack.enter_context(running(_application(store))) for store in stores]
        ports = [worker.rpartition(":")[2] for worker in workers]
        proxy = stack.enter_context(services.own(Proxy, workers=ports))
        yield Service(f"http://127.0.0.1:{proxy.port}{STRIPPED}{MOUNTED.replace(' ', '%20')}", workers[0])
