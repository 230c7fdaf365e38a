from tests.support.work import onboard


def test_a_request_becomes_a_tenant(sandbox, admin_client):
    tenant = onboard()

    assert [each.external_id for each in sandbox.tenants()] == ["1042"]
    assert "Provisioned" in admin_client.get(tenant.get_absolute_url()).text
