"""DescribeAcls, CreateAcls and DeleteAcls."""

from kafkalite.wire.kafka.codec.api import Api
from kafkalite.wire.kafka.codec.schema import Int8, Int16, Int32, Struct, field


class DescribeAclsRequest(Struct):
    resource_type_filter: Int8
    resource_name_filter: str | None
    pattern_type_filter: Int8 = 3
    principal_filter: str | None
    host_filter: str | None
    operation: Int8
    permission_type: Int8


class AclDescription(Struct):
    principal: str
    host: str
    operation: Int8
    permission_type: Int8


class DescribeAclsResource(Struct):
    resource_type: Int8
    resource_name: str
    pattern_type: Int8 = 3
    acls: list[AclDescription]


class DescribeAclsResponse(Struct):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = ""
    resources: list[DescribeAclsResource] = field([])


DESCRIBE_ACLS = Api(29, DescribeAclsRequest, DescribeAclsResponse, versions=(1, 3), flexible_since=2)


class AclCreation(Struct):
    resource_type: Int8
    resource_name: str
    resource_pattern_type: Int8 = 3
    principal: str
    host: str
    operation: Int8
    permission_type: Int8


class CreateAclsRequest(Struct):
    creations: list[AclCreation]


class AclCreationResult(Struct):
    error_code: Int16 = 0
    error_message: str | None = ""


class CreateAclsResponse(Struct):
    throttle_time_ms: Int32 = 0
    results: list[AclCreationResult]


CREATE_ACLS = Api(30, CreateAclsRequest, CreateAclsResponse, versions=(1, 3), flexible_since=2)


class DeleteAclsRequest(Struct):
    filters: list[DescribeAclsRequest]  # a filter has the same fields


class DeleteAclsMatchingAcl(Struct):
    error_code: Int16 = 0
    error_message: str | None = ""
    resource_type: Int8
    resource_name: str
    pattern_type: Int8 = 3
    principal: str
    host: str
    operation: Int8
    permission_type: Int8


class DeleteAclsFilterResult(Struct):
    error_code: Int16 = 0
    error_message: str | None = ""
    matching_acls: list[DeleteAclsMatchingAcl] = field([])


class DeleteAclsResponse(Struct):
    throttle_time_ms: Int32 = 0
    filter_results: list[DeleteAclsFilterResult]


DELETE_ACLS = Api(31, DeleteAclsRequest, DeleteAclsResponse, versions=(1, 3), flexible_since=2)
