from django.urls import URLPattern

app_name = "filesrepo"
urlpatterns: list[URLPattern] = []
