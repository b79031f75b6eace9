version: v2
lint:
  use: [STANDARD, COMMENT_FIELD, COMMENT_MESSAGE, COMMENT_RPC, COMMENT_SERVICE, COMMENT_ENUM]
  # The standard services' names are fixed by gRPC.
  ignore: [grpc/health, grpc/reflection]
breaking:
  use: [FILE]
