from django.contrib.admin import apps


class PortalAdminConfig(apps.AdminConfig):
    default = False
    default_site = "portal.dashboard.site.PortalSite"
