tenter_public_headers(dispatch BELOW tenter_hooks_headers)
tenter_part(tenter_dispatch
  SOURCES hook_barrier.cpp hooked_call.cpp
  LINK tenter_dispatch_headers absl::function_ref)
