import io

import pytest

from filesrepo.uploads import receiving
from filesrepo.uploads.receiving import Choice, UploadRequest
from onboarding.models import Tenant
from onboarding.services import sync
from portal.audit.trail import Actor
from portal.horusbi.files import Files
from portal.horusbi.storage import Content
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
        offered = UploadRequest(name, size, choice=choice, **more)
        receiving.check_names(Files(tenant.api()), tenant, [offered])
        receiving.create_uploads(tenant, [offered], operator)
        return offered

    return make


@pytest.fixture
def spooled(offer, operator):
    """An upload whose bytes have all arrived, and whose job has not run."""

    def make(name, content, choice=Choice.ASK):
        upload = offer(name, len(content), choice).upload
        receiving.receive(upload, 0, io.BytesIO(content).read, operator)
        receiving.queue_received([upload], operator)
        return reload(upload)

    return make


@pytest.fixture
def drop(tenant, operator, settings):
    """Like `spooled`, for many files at once. `threads` is the share that one tenant gets."""

    def make(contents, threads=1, choice=Choice.ASK):
        settings.WORKER_THREADS = settings.WORKER_THREADS | {"uploads": 4 * threads}
        offers = [UploadRequest(name, len(content), choice=choice) for name, content in contents.items()]
        receiving.check_names(Files(tenant.api()), tenant, offers)
        receiving.create_uploads(tenant, offers, operator)
        for offer in offers:
            receiving.receive(offer.upload, 0, io.BytesIO(contents[offer.name]).read, operator)
        receiving.queue_received([offer.upload for offer in offers], operator)
        return [reload(offer.upload) for offer in offers]

    return make


@pytest.fixture
def overwrite(tenant):
    """Replace a file's content as another system would."""
    return lambda name, content: Files(tenant.api()).overwrite(name, "text/csv", Content(len(content), [content]))
