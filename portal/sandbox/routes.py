"""Which endpoint answers a request, and who may call it."""

import re
from collections.abc import Callable

from . import faults, files, storage, tenants
from .catalogue import CLIENT_TOKEN
from .state import SandboxState
from .wire import Refusal, Reply, Request, failure

CLIENT_ROUTES: dict[str, Callable[[SandboxState, Request], Reply]] = {
    "POST /tenants": tenants.create,
    "GET /tenants": tenants.listing,
    "PUT /tenants": tenants.update,
}
TENANT_ROUTES: dict[str, Callable[[SandboxState, Request, int], Reply]] = {
    "POST /tenant/templates/apply": tenants.apply_template,
    "POST /tenant/etl-schedules/run": tenants.run_schedules,
    "GET /tenant/files": files.listing,
    "GET /tenant/files/:id": files.detail,
    "POST /tenant/files/upload": files.upload,
    "POST /tenant/files/presign": files.presign,
    "POST /tenant/files/confirm": files.confirm,
    "PATCH /tenant/files/:id": files.set_visibility,
    "POST /tenant/files/:id/sign": files.sign,
    "DELETE /tenant/files/:id": files.delete,
}
PUBLIC_ROUTES: dict[str, Callable[[SandboxState, Request], Reply]] = {
    "PUT storage": storage.put,
    "GET storage": storage.download,
}
ROUTES = {*CLIENT_ROUTES, *TENANT_ROUTES, *PUBLIC_ROUTES}
STREAMED = {"PUT storage", "POST /tenant/files/upload"}
TENANT_WRITES = {"POST /tenants", "PUT /tenants", "POST /tenant/templates/apply"}


def resolve(method: str, path: str) -> tuple[str, str]:
    """The route's name, empty if there is none, and the file id in the path."""
    route = file_id = ""
    if path.startswith("/v1/"):
        route = f"{method} {path.removeprefix('/v1')}"
        if route not in ROUTES and (found := re.fullmatch(r"/v1/tenant/files/([^/]+)(/sign)?", path)):
            route, file_id = f"{method} /tenant/files/:id{found[2] or ''}", found[1]
    elif found := re.fullmatch(r"/storage/\d+/([^/]+)" if method == "PUT" else r"/f/([^/]+)/.*", path):
        route, file_id = f"{method} storage", found[1]
    return route if route in ROUTES else "", file_id


def answer(state: SandboxState, request: Request) -> Reply:
    request.tenant_id = state.owner("tenant", request.bearer) if request.route in TENANT_ROUTES else None
    fault = state.script.next_fault(request)
    request.fault = fault.kind if fault else None
    call = state.journal.begin(request)
    try:
        if request.route not in PUBLIC_ROUTES:
            state.sleep(state.options.latency_seconds)
        if fault:
            reply = faults.play(fault, request, lambda: _work(state, request), state.sleep)
        else:
            reply = _work(state, request)
        call.status = reply.status
        return reply
    finally:
        # Before the answer leaves, or the caller's next call would count as overlapping this one.
        state.journal.end(call)


def _work(state: SandboxState, request: Request) -> Reply:
    route = request.route
    try:
        if route in PUBLIC_ROUTES:
            return PUBLIC_ROUTES[route](state, request)
        if route in CLIENT_ROUTES and request.bearer == CLIENT_TOKEN:
            return CLIENT_ROUTES[route](state, request)
        if request.tenant_id:
            return TENANT_ROUTES[route](state, request, request.tenant_id)
    except Refusal as refusal:
        return failure(state.options.refusal_status if route in TENANT_WRITES else refusal.status, str(refusal))
    return failure(401, "Unauthorized")
