"""DescribeClientQuotas and AlterClientQuotas."""

from kafkalite.wire.kafka.codec.api import Api
from kafkalite.wire.kafka.codec.schema import Float64, Int8, Int16, Int32, Struct


class EntityData(Struct):
    entity_type: str
    entity_name: str | None


class ComponentData(Struct):
    entity_type: str
    match_type: Int8
    match: str | None


class DescribeClientQuotasRequest(Struct):
    components: list[ComponentData]
    strict: bool = False


class ValueData(Struct):
    key: str
    value: Float64


class DescribedEntry(Struct):
    entity: list[EntityData]
    values: list[ValueData]


class DescribeClientQuotasResponse(Struct):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = ""
    entries: list[DescribedEntry] | None


DESCRIBE_CLIENT_QUOTAS = Api(
    48, DescribeClientQuotasRequest, DescribeClientQuotasResponse, versions=(0, 1), flexible_since=1
)


class OpData(Struct):
    key: str
    value: Float64 = 0.0
    remove: bool = False


class AlterationEntry(Struct):
    entity: list[EntityData]
    ops: list[OpData]


class AlterClientQuotasRequest(Struct):
    entries: list[AlterationEntry]
    validate_only: bool = False


class AlteredEntry(Struct):
    error_code: Int16 = 0
    error_message: str | None = ""
    entity: list[EntityData]


class AlterClientQuotasResponse(Struct):
    throttle_time_ms: Int32 = 0
    entries: list[AlteredEntry]


ALTER_CLIENT_QUOTAS = Api(
    49, AlterClientQuotasRequest, AlterClientQuotasResponse, versions=(0, 1), flexible_since=1
)
