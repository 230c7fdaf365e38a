import io

import pytest

from filesrepo import admission, uploads
from filesrepo.admission import Choice, Offer
from onboarding import sync
from onboarding.models import Tenant
from portal.audit.trail import Actor
from portal.horusbi.files import Files
from tests.support.work import drain, reload


@pytest.fixture
def tenant(db, sandbox, settings, tmp_path):
    settings.SPOOL_DIR = tmp_path / "spool"
    sandbox.add_tenant("Padaria Sol", "1042")
    sync.request_sync(Actor.system())
    drain()
    return Tenant.objects.get()


@pytest.fixture
def on_platform(sandbox, tenant):
    """Name -> digest of what the platform serves. No name may appear twice."""

    def look():
        files = sandbox.files(tenant.platform_id)
        assert len({file.file_name for file in files}) == len(files)
        return {file.file_name: file.sha256 for file in files}

    return look


@pytest.fixture
def offer(tenant, operator):
    def make(name, size, choice=Choice.ASK, **more):
        offered = Offer(name, size, choice=choice, **more)
        admission.inspect(Files(tenant.api()), tenant, [offered])
        admission.admit(tenant, [offered], operator)
        return offered

    return make


@pytest.fixture
def spooled(offer, operator):
    """An upload whose bytes have all arrived, and whose job has not run."""

    def make(name, content, choice=Choice.ASK):
        upload = offer(name, len(content), choice).upload
        uploads.receive(upload, 0, io.BytesIO(content).read, operator)
        uploads.hand_over([upload], operator)
        return reload(upload)

    return make
