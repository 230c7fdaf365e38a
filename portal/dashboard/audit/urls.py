from django.urls import path

from portal.dashboard.audit import views

app_name = "audit"

urlpatterns = [
    path("", views.events, name="events"),
    path("export/", views.export, name="export"),
    path("person/<int:pk>/", views.seen_by, name="seen_by"),
    path("person/<int:pk>/export/", views.export, name="export_seen_by"),
]
