from django.urls import include, path
from rest_framework import pagination, routers, serializers, viewsets

from benchmarks.baseline import urls
from benchmarks.baseline.rest.models import Contact, Note, Tenant, Variable


class DatesSerializer(serializers.Serializer):
    requested = serializers.DateTimeField(source="requested_at")
    credentials_received = serializers.DateTimeField(source="credentials_at")
    provisioned = serializers.DateTimeField(source="provisioned_at")
    agent_installed = serializers.DateTimeField(source="agent.installed_at")
    load_requested = serializers.DateTimeField(source="first_load_at")
    data_confirmed = serializers.DateTimeField(source="data_confirmed_at")
    closed = serializers.DateTimeField(source="closed_at")


class VariableSerializer(serializers.ModelSerializer):
    class Meta:
        model = Variable
        fields = ["key", "value", "secret", "ask_customer"]


class ContactSerializer(serializers.ModelSerializer):
    class Meta:
        model = Contact
        fields = ["name", "email", "phone"]


class NoteSerializer(serializers.ModelSerializer):
    class Meta:
        model = Note
        fields = ["text", "written_at"]


class TenantSerializer(serializers.ModelSerializer):
    reference = serializers.CharField(source="external_id")
    template = serializers.SlugRelatedField("name", read_only=True)
    agent = serializers.SlugRelatedField("name", read_only=True)
    owner = serializers.SlugRelatedField("username", read_only=True)
    tags = serializers.SlugRelatedField("name", read_only=True, many=True)
    dates = DatesSerializer(source="*")

    class Meta:
        model = Tenant
        fields = ["reference", "external_id", "platform_id", "name", "domain", "template", "agent", "first_load"]
        fields += ["state", "needs", "load", "dates", "cnpj", "owner", "due", "tags"]


class TenantDetailSerializer(TenantSerializer):
    variables = VariableSerializer(many=True)
    contacts = ContactSerializer(many=True)
    notes = NoteSerializer(many=True)

    class Meta(TenantSerializer.Meta):
        fields = [*TenantSerializer.Meta.fields, "next_steps", "variables", "contacts", "notes"]


class Cursor(pagination.CursorPagination):
    """Like ours, it never counts the rows."""

    ordering, page_size = "pk", 50


class TenantViewSet(viewsets.ReadOnlyModelViewSet):
    lookup_field = "external_id"
    pagination_class = Cursor

    def get_queryset(self):
        tenants = Tenant.objects.select_related("template", "agent", "owner")
        # For one tenant, prefetching would make the same queries and only add work.
        return tenants.prefetch_related("tags") if self.action == "list" else tenants

    def get_serializer_class(self):
        return TenantSerializer if self.action == "list" else TenantDetailSerializer


router = routers.SimpleRouter(trailing_slash=False)
router.register("tenants", TenantViewSet, "tenant")
urlpatterns = [path("api/v1/", include(router.urls)), *urls.urlpatterns]
