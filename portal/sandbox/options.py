"""Switches for what the vendor leaves open, and for pacing. docs/sandbox.md explains each."""

from dataclasses import dataclass

from .catalogue import DEFAULT_TEMPLATE


@dataclass(frozen=True)
class Options:
    apply_seconds: float = 3.0
    latency_seconds: float = 0.0

    default_template: int | None = DEFAULT_TEMPLATE
    main_domain: str | None = None
    extras_inside_data: bool = False
    omit_extras: bool = False
    refusal_status: int = 400
    refusal_leaves_tenant: bool = False
    failed_apply_as_5xx: bool = False
    done_status: str | None = "ready"
    applying_status: str | None = "applying"
    replay_returns_tokens: bool = True
    echo_shared_token: bool = False
    variables_survive_failure: bool = True
    reports_creation_time: bool = True
    list_paged: bool = False
    list_tokens: bool = True
    list_variables: bool = True
    mask_listed_tokens: bool = False
    variables_as_object: bool = False
    empty_as_null: bool = False
    put_replaces: bool = True
    load_reports_offline: bool = True

    patch_toggles: bool = False
    encode_file_urls: bool = True
    presign_duplicates_names: bool = True
    presign_seconds: float = 900
    idle_seconds: float = 20
    storage_bytes_per_second: float | None = None
    multipart_limit: int = 2**30
    file_size_limit: int = 2**31 - 1
