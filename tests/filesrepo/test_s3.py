"""Our PUT against a real S3 server."""

import os
import subprocess
import time

import botocore.config
import botocore.session
import pytest
import requests

from portal import horusbi
from portal.horusbi import storage
from tests.support.servers import free_port, program, succeeds, wait_for

pytestmark = pytest.mark.stack
KEY, SECRET = "portal-tests", "portal-tests-secret"
QUIET = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    address, folder = f"127.0.0.1:{free_port()}", tmp_path_factory.mktemp("s3")
    command = [program("minio"), "server", "--quiet", "--address", address, folder / "data"]
    env = {"HOME": str(folder), "MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, **QUIET}
    with subprocess.Popen(command, env=os.environ | env) as server, pytest.MonkeyPatch.context() as patch:
        try:
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            ready = f"http://{address}/minio/health/cluster"
            wait_for(lambda: succeeds(lambda: requests.get(ready, timeout=2).raise_for_status()), what="MinIO")
            client = botocore.session.get_session().create_client(
                "s3",
                "us-east-1",
                endpoint_url=f"http://{address}",
                aws_access_key_id=KEY,
                aws_secret_access_key=SECRET,
                config=botocore.config.Config(signature_version="s3v4"),
            )
            client.create_bucket(Bucket="uploads")
            yield client
        finally:
            server.kill()


def presign(s3, seconds=60):
    return s3.generate_presigned_url("put_object", {"Bucket": "uploads", "Key": "42/a", "ContentType": "a/b"}, seconds)


@pytest.mark.parametrize("size", [0, 3_000_001])
def test_s3_stores_what_we_stream(s3, size):
    content = os.urandom(size)
    blocks = (memoryview(content)[start : start + 2**20] for start in range(0, size, 2**20))
    storage.put(presign(s3), "a/b", storage.Content(size, blocks))
    assert s3.get_object(Bucket="uploads", Key="42/a")["Body"].read() == content


def test_a_wrong_type_is_final_and_an_expired_url_is_worth_another_try(s3):
    url = presign(s3, seconds=1)
    with pytest.raises(horusbi.Refusal, match=r"^storage: HTTP 403 SignatureDoesNotMatch$"):
        storage.put(presign(s3), "a/c", storage.Content(1, [b"x"]))
    time.sleep(1.5)
    with pytest.raises(horusbi.UnknownOutcome, match="expired"):
        storage.put(url, "a/b", storage.Content(1, [b"x"]))
