from django.utils.translation import gettext_lazy as _

from portal.ui import navigation

navigation.add(navigation.ONBOARDING, 0, _("Worklist"), "admin:index", "inbox", "onboarding.view_tenant")
