version: v2
modules:
  - path: proto
lint:
  use: [STANDARD]
  # Both services are configured by the same pair of messages.
  except: [RPC_REQUEST_RESPONSE_UNIQUE]
breaking:
  use: [FILE]
