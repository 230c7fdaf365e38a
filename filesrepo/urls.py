from django.urls import path

from filesrepo.views import files, shelves, tus, uploads

app_name = "filesrepo"

urlpatterns = [
    path("exposure/", shelves.exposure, name="exposure"),
    path("file/refresh/", shelves.refresh_all, name="refresh_all"),
    path("file/delete/", files.delete, name="delete"),
    path("file/<int:pk>/sign/", files.sign, name="sign"),
    path("file/<int:pk>/download/", files.download, name="download"),
    path("file/<int:pk>/public/", files.set_visibility, {"public": True}, name="make_public"),
    path("file/<int:pk>/private/", files.set_visibility, {"public": False}, name="make_private"),
    path("file/link/<int:pk>/", files.link, name="link"),
    path("file/link/<int:pk>/reveal/", files.reveal_link, name="reveal_link"),
    path("tenant/choices/", shelves.tenant_choices, name="tenant_choices"),
    path("tenant/<int:pk>/links/", shelves.links, name="tenant_links"),
    path("tenant/<int:pk>/status/", shelves.status, name="status"),
    path("tenant/<int:pk>/refresh/", shelves.refresh, name="refresh"),
    path("tenant/<int:pk>/offer/", tus.offer, name="offer"),
    path("tenant/<int:pk>/tus/", tus.create, name="tus"),
    path("tus/<uuid:key>/", tus.transfer, name="tus_upload"),
    path("upload/page/", uploads.report_page, name="report_page"),
    path("upload/retry/", uploads.retry_all, name="retry_all"),
    path("upload/cancel/", uploads.cancel_all, name="cancel_all"),
    path("upload/bundle/", tus.bundle, name="bundle"),
    path("upload/<int:pk>/cancel/", uploads.cancel, name="cancel"),
    path("upload/<int:pk>/retry/", uploads.retry, name="retry"),
]
