#pragma once

// Marks what the shared library exports. All else in it is hidden. Outside the public headers, it
// marks only what the tests call.
#define TENTER_API [[gnu::visibility("default")]]
