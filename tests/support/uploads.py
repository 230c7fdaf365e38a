"""Drives the portal's tus endpoint over real HTTP, as a signed-in member of staff."""

import base64
import io
import socket
from urllib.parse import urljoin, urlsplit

import requests

from tests.support.servers import wait_for

CSRF = "c" * 32
SIGN_IN = """
from django.test import Client
client = Client()
client.force_login(User.objects.get(username={username!r}))
result = client.session.session_key
"""
ADOPT = """
from onboarding.services import sync
from portal.audit.trail import Actor
from portal.jobs.runner import run_in_process
wanted = {wanted!r}
while Tenant.objects.filter(external_id__in=wanted).count() < len(wanted):
    run_in_process(sync.request_sync(Actor.system()))
result = dict(Tenant.objects.filter(external_id__in=wanted).values_list("external_id", "pk"))
"""


def add_tenants(stack, *external_ids):
    """Make tenants in the sandbox and adopt them. Returns (the portal's id, the platform's id) for each."""
    made = [stack.sandbox.add_tenant(f"Cliente {each}", each) for each in external_ids]
    adopted = stack.evaluate(ADOPT.format(wanted=list(external_ids)))
    return [(adopted[tenant.external_id], tenant.id) for tenant in made]


class Sender:
    def __init__(self, stack, username="admin", *, url=None):
        """`url` is the portal's address if that is not the stack's own: a proxy's, for one."""
        self.url = url or stack.url
        self.session_key = stack.evaluate(SIGN_IN.format(username=username))
        cookies = f"sessionid={self.session_key}; csrftoken={CSRF}"
        self.headers = {"Cookie": cookies, "X-CSRFToken": CSRF, "Origin": self.url}
        self.http = requests.Session()
        # The server may close an idle connection just as it is reused. Offsets make these two safe to repeat.
        retries = requests.adapters.Retry(2, allowed_methods=["HEAD", "PATCH"])
        self.http.mount(self.url, requests.adapters.HTTPAdapter(max_retries=retries))
        self.http.headers.update(self.headers | {"Tus-Resumable": "1.0.0"})

    def endpoint(self, tenant_pk):
        return f"{self.url}/admin/filesrepo/tenant/{tenant_pk}/tus/"

    def offer(self, tenant_pk, name, size, choice=""):
        """The answer to a creation, whatever it is."""
        metadata = {"filename": name, "choice": choice}
        encoded = ",".join(f"{key} {base64.b64encode(value.encode()).decode()}" for key, value in metadata.items())
        headers = {"Upload-Length": str(size), "Upload-Metadata": encoded.strip()}
        return self.http.post(self.endpoint(tenant_pk), headers=headers, allow_redirects=False, timeout=60)

    def create(self, tenant_pk, name, size, choice=""):
        """The URL of a new upload."""
        answer = self.offer(tenant_pk, name, size, choice)
        assert answer.status_code == 201, (answer.status_code, answer.text)
        return urljoin(self.url, answer.headers["Location"])

    def offset(self, url):
        return int(self.http.head(url, timeout=60).headers["Upload-Offset"])

    def patch(self, url, offset, data):
        headers = {"Upload-Offset": str(offset), "Content-Type": "application/offset+octet-stream"}
        return self.http.patch(url, data, headers=headers, timeout=120)

    def open_patch(self, url, headers):
        """A connection on which the head of a PATCH has been sent, and none of its body."""
        address = urlsplit(url)
        headers = {
            **self.http.headers,
            "Host": address.netloc,
            "Content-Type": "application/offset+octet-stream",
            **headers,
        }
        lines = [f"PATCH {address.path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
        connection = socket.create_connection((address.hostname, address.port), timeout=60)
        connection.sendall("\r\n".join(lines).encode())
        return connection

    def resume(self, url, content, chunk=16 << 20):
        """Send the rest of some bytes or of an open file."""
        source = io.BytesIO(content) if isinstance(content, bytes) else content
        offset = source.seek(self.offset(url))
        while block := source.read(chunk):
            answer = self.patch(url, offset, block)
            assert answer.status_code == 204, (answer.status_code, answer.text)
            offset += len(block)

    def send(self, tenant_pk, name, content, choice=""):
        self.resume(self.create(tenant_pk, name, len(content), choice), content)


def stored(sandbox, platform_tenant_id, name, seconds=60):
    """Wait for a file of this name, and return the sandbox's record of the only one."""
    [file] = wait_for(lambda: [f for f in sandbox.files(platform_tenant_id) if f.file_name == name], seconds, name)
    return file
