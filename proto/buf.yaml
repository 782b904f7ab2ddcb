version: v2
lint:
  # COMMENT_MESSAGE is off: a request or response is documented by its method and its fields.
  use:
    - STANDARD
    - COMMENT_ENUM
    - COMMENT_FIELD
    - COMMENT_ONEOF
    - COMMENT_RPC
    - COMMENT_SERVICE
  except:
    - SERVICE_SUFFIX
