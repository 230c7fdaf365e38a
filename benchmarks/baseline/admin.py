from django.contrib import admin
from django.db import transaction

from benchmarks.baseline import tasks
from benchmarks.baseline.models import File, Upload


@admin.register(File)
class FileAdmin(admin.ModelAdmin):
    list_display = ["name", "tenant", "size", "origin", "public", "uploader", "created_at"]
    list_filter = ["origin", "public"]
    search_fields = ["name"]


@admin.register(Upload)
class UploadAdmin(admin.ModelAdmin):
    def save_model(self, request, obj, form, change):
        super().save_model(request, obj, form, change)
        transaction.on_commit(lambda: tasks.upload.delay(obj.pk))
