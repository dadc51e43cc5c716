"""DescribeConfigs, AlterConfigs and IncrementalAlterConfigs: the settings of topics and brokers."""

from kafkalite.wire.kafka.codec.api import Api
from kafkalite.wire.kafka.codec.schema import Int8, Int16, Int32, Struct, field


class DescribeConfigsResource(Struct):
    resource_type: Int8
    resource_name: str
    configuration_keys: list[str] | None


class DescribeConfigsRequest(Struct):
    resources: list[DescribeConfigsResource]
    include_synonyms: bool = False
    include_documentation: bool = field(False, since=3)


class DescribeConfigsSynonym(Struct):
    name: str
    value: str | None
    source: Int8


class DescribeConfigsResourceResult(Struct):
    name: str
    value: str | None
    read_only: bool = False
    config_source: Int8 = -1
    is_sensitive: bool = False
    synonyms: list[DescribeConfigsSynonym] = field([])
    config_type: Int8 = field(0, since=3)
    documentation: str | None = field("", since=3)


class DescribeConfigsResult(Struct):
    error_code: Int16 = 0
    error_message: str | None = ""
    resource_type: Int8
    resource_name: str
    configs: list[DescribeConfigsResourceResult] = field([])


class DescribeConfigsResponse(Struct):
    throttle_time_ms: Int32 = 0
    results: list[DescribeConfigsResult]


DESCRIBE_CONFIGS = Api(32, DescribeConfigsRequest, DescribeConfigsResponse, versions=(1, 4), flexible_since=4)


class AlterableConfig(Struct):
    name: str
    value: str | None


class AlterConfigsResource(Struct):
    resource_type: Int8
    resource_name: str
    configs: list[AlterableConfig]


class AlterConfigsRequest(Struct):
    resources: list[AlterConfigsResource]
    validate_only: bool = False


class AlterConfigsResourceResponse(Struct):
    error_code: Int16 = 0
    error_message: str | None = ""
    resource_type: Int8
    resource_name: str


class AlterConfigsResponse(Struct):
    throttle_time_ms: Int32 = 0
    responses: list[AlterConfigsResourceResponse]


ALTER_CONFIGS = Api(33, AlterConfigsRequest, AlterConfigsResponse, versions=(0, 2), flexible_since=2)


class IncrementalAlterableConfig(Struct):
    name: str
    config_operation: Int8
    value: str | None


class IncrementalAlterConfigsResource(Struct):
    resource_type: Int8
    resource_name: str
    configs: list[IncrementalAlterableConfig]


class IncrementalAlterConfigsRequest(Struct):
    resources: list[IncrementalAlterConfigsResource]
    validate_only: bool = False


# Both calls give the same answer.
INCREMENTAL_ALTER_CONFIGS = Api(
    44, IncrementalAlterConfigsRequest, AlterConfigsResponse, versions=(0, 1), flexible_since=1
)
