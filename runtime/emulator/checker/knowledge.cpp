#include "inlay/runtime/emulator/checker/knowledge.h"

#include <algorithm>

namespace inlay::emulator {

void Knowledge::join(const Knowledge& other) {
  over.join(other.over);
  visible.join(other.visible);
  fenced_shared.join(other.fenced_shared);
  fenced_global.join(other.fenced_global);
  if (other.short_reach) short_reach = other.short_reach;
}

void Releases::add(const Knowledge& knowledge, const Event& release) {
  add(knowledge, release, Scope::cta);
}

void Releases::add(const Releases& other) {
  for (const Share& share : other.shares_) add(share.knowledge, share.release, share.spread);
}

void Releases::add(const Knowledge& knowledge, const Event& release, Scope spread) {
  for (Share& share : shares_) {
    const Scope apart = distance(*share.release.block, *release.block);
    if (share.release.scope != release.scope || apart > release.scope) continue;
    share.knowledge.join(knowledge);
    share.spread = std::max({share.spread, spread, apart});
    return;
  }
  shares_.push_back({knowledge, release, spread});
}

void Releases::hand_over(Knowledge& knowledge, const Event& acquire) const {
  for (const auto& [released, release, spread] : shares_) {
    const Scope needed = std::max(spread, distance(*release.block, *acquire.block));
    if (needed <= std::min(release.scope, acquire.scope)) {
      knowledge.join(released);
      continue;
    }
    knowledge.over.join(released.over);
    knowledge.fenced_shared.join(released.fenced_shared);
    knowledge.short_reach = {release.scope < needed ? release : acquire, needed};
  }
}

}  // namespace inlay::emulator
