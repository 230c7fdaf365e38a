from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.translation import gettext_lazy as _

from portal.jobs.models import Job
from portal.ui.admin import ReadOnlyAdmin
from portal.ui.tags import badge, moment


@admin.register(Job)
class JobAdmin(ReadOnlyAdmin[Job]):
    list_display = ["title", "status", "subject_name", "attempts", "requester", "requested"]
    list_filter = ["state", "queue"]
    list_select_related = ["requester"]
    empty_title = _("No jobs yet")
    empty_text = _("Whatever the workers do for you is listed here, with its timeline.")

    @admin.display(description=_("job"), ordering="kind")
    def title(self, job: Job) -> str:
        return str(job)

    @admin.display(description=_("state"), ordering="state")
    def status(self, job: Job) -> str:
        return badge(job.state_label, job.tone)

    @admin.display(description=_("requested"), ordering="pk")
    def requested(self, job: Job) -> str:
        return moment(job.created_at)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return super().changelist_view(request, {"refreshing": Job.objects.active().exists()})

    def detail(self, request: HttpRequest, job: Job) -> HttpResponse:
        # Someone who may see only jobs gets the subject's name and no link.
        subject = job.subject() if request.user.has_module_perms(job.subject_type.partition(".")[0]) else None
        return render(request, "jobs/job.html", {"title": str(job), "job": job, "subject": subject})
