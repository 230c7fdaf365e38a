from django.urls import path

from onboarding.platform_check import views

app_name = "platform_check"

urlpatterns = [
    path("", views.show, name="show"),
    path("run/", views.start, name="start"),
    path("report/", views.download_report, name="report"),
]
