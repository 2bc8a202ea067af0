// LibTorch holds a oneDNN of its own, and shares some weak symbols with the peer's. Linked into one
// program, one of the two never sets up its kernels and falls back to a far slower reference
// product. So a peer is a plug-in that prefers its own symbols and shows them to no one.
#include <dlfcn.h>

#include <initializer_list>
#include <stdexcept>

#include "bench/peer.h"

namespace tenter::bench {

const std::vector<Peer>& peers() {
  static const std::vector<Peer> loaded = [] {
    std::vector<Peer> all;
    for (const char* file : std::initializer_list<const char*>{TENTER_PEER_PLUGINS}) {
      void* const plugin = dlopen(file, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
      if (plugin == nullptr) throw std::runtime_error(dlerror());
      all.push_back(*static_cast<const Peer*>(dlsym(plugin, "tenter_peer")));
    }
    return all;
  }();
  return loaded;
}

}  // namespace tenter::bench
