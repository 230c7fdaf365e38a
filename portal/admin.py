from django.utils.translation import gettext_lazy as _

from portal.ui import navigation

navigation.add(navigation.ONBOARDING, 0, _("Worklist"), "admin:index", "inbox", "onboarding.view_tenant")
navigation.add(navigation.SYSTEM, 20, _("Status"), "status", "pulse", "jobs.view_job")
navigation.add(navigation.SYSTEM, 30, _("Audit trail"), "audit:events", "shield", "audit.view_event")
