from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class OnboardingConfig(AppConfig):
    name = "onboarding"
    verbose_name = _("Onboarding")

    def ready(self) -> None:
        from onboarding.models import Tenant
        from portal.upstream import outages

        def any_tenant_token() -> str | None:
            # At random, so that one tenant's trouble cannot spoil every probe.
            return Tenant.objects.filter(token__isnull=False).order_by("?").values_list("token", flat=True).first()

        outages.find_tenant_token = any_tenant_token
