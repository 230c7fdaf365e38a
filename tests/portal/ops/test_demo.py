from datetime import timedelta

from django.contrib.auth.models import User
from django.utils import timezone

from filesrepo.models import File, Link, Upload
from onboarding.batches.models import Batch
from onboarding.models import Tenant
from onboarding.services import stages
from portal.api.webhooks.models import Delivery, Endpoint
from portal.audit.models import Event
from portal.customer import links
from portal.jobs.models import Job
from portal.ops import demo_history


def test_the_history_is_coherent_and_leaves_a_short_worklist(transactional_db, sandbox, settings, tmp_path):
    settings.SPOOL_DIR, began = tmp_path / "spool", timezone.now()

    demo_history.seed(apply_seconds=0)

    assert timezone.now() > began
    needs = {tenant.external_id: tenant.need_codes.split() for tenant in Tenant.objects.filter(need_codes__gt="")}
    assert needs == {
        "2015": ["customer_values"],
        "2016": ["proposed"],
        "demo-2": ["install_agent"],
        "demo-4": ["incomplete"],
        "demo-5": ["refused"],
    }
    times = list(Event.objects.order_by("pk").values_list("at", flat=True))
    assert times == sorted(times) and times[-1] - times[0] > timedelta(days=175)
    for tenant in Tenant.objects.filter(adopted=False):
        reached = [at for at in stages.dates(tenant).values() if at]
        assert reached == sorted(reached)
        assert abs(Event.objects.filter(tenant_id=tenant.pk).earliest("at").at - reached[0]) < timedelta(minutes=1)
    assert all(stages.dates(Tenant.objects.get(external_id="2002")).values())
    assert len(links.live(Tenant.objects.get(external_id="2015"))) == Tenant.objects.filter(state="closed").count() == 1
    assert [batch.state for batch in Batch.objects.all()] == [Batch.State.FINISHED] * 2
    assert sorted(Upload.objects.values_list("state", flat=True)) == ["done", "failed"]
    assert File.objects.filter(public=True).count() == Link.objects.live().count() == 1
    assert not Job.objects.active().exists()
    assert not Tenant.objects.filter(owner=User.objects.get(is_active=False)).exists()
    # Nobody can get in, and nothing goes out.
    assert not any(user.has_usable_password() or user.email for user in User.objects.all())
    assert not Endpoint.objects.get().enabled and not Delivery.objects.exists()
