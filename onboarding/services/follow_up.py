from onboarding.services.lifecycle import erase_sent_secrets
from onboarding.services.loads import start_first_load_if_due
from onboarding.services.locks import lock_tenant
from onboarding.services.mail import notify_owner_of_new_needs
from onboarding.services.tenant_jobs import record_failure
from portal.jobs.models import Job


def follow_up_job(job: Job) -> None:
    """Do what follows from the end of a job about a tenant, however it ended. It is that job type's `on_end`."""
    with lock_tenant(job.subject_id) as tenant:
        record_failure(tenant, job)
        erase_sent_secrets(tenant)
        start_first_load_if_due(tenant)
        notify_owner_of_new_needs(tenant)
