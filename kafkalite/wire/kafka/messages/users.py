"""DescribeUserScramCredentials and AlterUserScramCredentials."""

from kafkalite.wire.kafka.codec.api import Api
from kafkalite.wire.kafka.codec.schema import Int8, Int16, Int32, Struct, field


class UserName(Struct):
    name: str


class DescribeUserScramCredentialsRequest(Struct):
    users: list[UserName] | None


class CredentialInfo(Struct):
    mechanism: Int8
    iterations: Int32


class DescribeUserScramCredentialsResult(Struct):
    user: str
    error_code: Int16 = 0
    error_message: str | None = None
    credential_infos: list[CredentialInfo] = field([])


class DescribeUserScramCredentialsResponse(Struct):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = None
    results: list[DescribeUserScramCredentialsResult] = field([])


DESCRIBE_USER_SCRAM_CREDENTIALS = Api(
    50,
    DescribeUserScramCredentialsRequest,
    DescribeUserScramCredentialsResponse,
    versions=(0, 0),
    flexible_since=0,
)


class ScramCredentialDeletion(Struct):
    name: str
    mechanism: Int8


class ScramCredentialUpsertion(Struct):
    name: str
    mechanism: Int8
    iterations: Int32
    salt: bytes
    salted_password: bytes


class AlterUserScramCredentialsRequest(Struct):
    deletions: list[ScramCredentialDeletion]
    upsertions: list[ScramCredentialUpsertion]


class AlterUserScramCredentialsResult(Struct):
    user: str
    error_code: Int16 = 0
    error_message: str | None = None


class AlterUserScramCredentialsResponse(Struct):
    throttle_time_ms: Int32 = 0
    results: list[AlterUserScramCredentialsResult]


ALTER_USER_SCRAM_CREDENTIALS = Api(
    51, AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse, versions=(0, 0), flexible_since=0
)
