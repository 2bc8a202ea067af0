// Random operations on real modules and on a plain model of them, which must agree after each.
#include <gmock/gmock.h>
#include <tenter/checkpoint.h>
#include <tenter/guard.h>
#include <tenter/seal.h>

#include <random>

#include "tests/lifetime/effort.h"
#include "tests/support/modules.h"
#include "tests/support/scratch_folder.h"

namespace tenter::testing {
namespace {

// Which hook ran, and on which module. Null stands for a compiled body.
using Events = std::vector<std::pair<int, const Hookable*>>;

struct Mark {
  static inline Events events;
  int number = 0;
  void operator()(const auto& call) const { events.emplace_back(number, &call.module()); }
  void save(HookState& state) const { state.set("number", number); }
  void load(const HookState& state) { number = state.get<int>("number"); }
};
TENTER_REGISTER_HOOK(Mark, "test.Mark");

struct ExpectedHook {
  int identity;  // Unlike the number, it is not shared with copies.
  int number;
  HookOptions options;
};
using ExpectedLists = std::array<std::vector<ExpectedHook>, 4>;  // By HookKind.

bool any_hook(const ExpectedLists& lists) {
  return !std::ranges::all_of(lists, [](const auto& list) { return list.empty(); });
}

// A pair, its first and its second.
struct Tree {
  static constexpr std::array kPaths{"", "first", "second"};

  Hookable& part(size_t index) const { return find(*pair, kPaths.at(index)); }

  std::shared_ptr<PairImpl> pair = std::make_shared<PairImpl>();
  std::array<ExpectedLists, 3> lists;
  std::optional<Seal> seal;
  std::optional<Guard> guard;
  bool guard_valid = false;
  std::optional<Substitution> substitution;
  bool substitute_retired = false;
};

class World {
 public:
  explicit World(uint32_t seed) : random_(seed) {}
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World() { remove_all_global_hooks(); }

  void step() {
    Tree& tree = trees_.at(pick(trees_.size()));
    switch (pick(20)) {
      case 0:
      case 1:
      case 2:
        add(tree);
        break;
      case 3:
        if (pick(3) == 0) add_global();
        break;
      case 4:
      case 5:
      case 6:
      case 7:
        remove();
        break;
      case 8:
        remove_all(tree);
        break;
      case 9:
        clone(tree);
        break;
      case 10:
        destroy(tree);
        break;
      case 11:
        toggle_seal(tree);
        break;
      case 12:
        save_tree(tree);
        break;
      case 13:
        load_tree(tree);
        break;
      case 14:
        watch(tree);
        break;
      case 15:
        substitute(tree);
        break;
      default:
        call(tree);
    }
    check_flags();
  }

  int hooks_run = 0;
  int compiled_runs = 0;

 private:
  size_t pick(size_t count) { return random_() % count; }

  bool is_hooked(const Tree& tree) const {
    return any_hook(global_) || std::ranges::any_of(tree.lists, any_hook);
  }

  void add_to(ExpectedLists& lists, bool refused,
              const std::function<HookHandle(size_t, Mark, HookOptions)>& add) {
    const size_t kind = pick(4);
    const ExpectedHook hook{
        ++last_identity_, last_identity_, {.prepend = pick(3) == 0, .transient = pick(4) == 0}};
    if (refused) {
      EXPECT_THROW(add(kind, {hook.number}, hook.options), c10::Error);
      return;
    }
    handles_.emplace_back(hook.identity, add(kind, {hook.number}, hook.options));
    auto& list = lists.at(kind);
    list.insert(hook.options.prepend ? list.begin() : list.end(), hook);
  }

  void add(Tree& tree) {
    const size_t index = pick(3);
    add_to(tree.lists.at(index), tree.seal.has_value(),
           [&](size_t kind, Mark mark, HookOptions options) {
             Hookable& module = tree.part(index);
             if (kind == 0) return module.register_forward_pre_hook(mark, options);
             if (kind == 1) return module.register_forward_hook(mark, options);
             if (kind == 2) return module.register_full_backward_pre_hook(mark, options);
             return module.register_full_backward_hook(mark, options);
           });
    if (!tree.seal) tree.guard_valid = false;
  }

  void add_global() {
    const bool sealed =
        std::ranges::any_of(trees_, [](const Tree& tree) { return tree.seal.has_value(); });
    add_to(global_, sealed, [](size_t kind, Mark mark, HookOptions options) {
      if (kind == 0) return register_module_forward_pre_hook(mark, options);
      if (kind == 1) return register_module_forward_hook(mark, options);
      if (kind == 2) return register_module_full_backward_pre_hook(mark, options);
      return register_module_full_backward_hook(mark, options);
    });
    for (Tree& tree : trees_) tree.guard_valid &= sealed;
  }

  // A handle may have lost its hook or its module long ago.
  void remove() {
    if (handles_.empty()) return;
    const auto chosen = handles_.begin() + pick(handles_.size());
    pick(2) == 0 ? chosen->second.remove() : chosen->second.remove_and_wait();
    const auto erase = [&](ExpectedLists& lists) {
      for (auto& list : lists) {
        std::erase_if(list,
                      [&](const ExpectedHook& hook) { return hook.identity == chosen->first; });
      }
    };
    erase(global_);
    for (Tree& tree : trees_) std::ranges::for_each(tree.lists, erase);
    if (pick(8) != 0) handles_.erase(chosen);
  }

  static void remove_all(Tree& tree) {
    for (size_t i = 0; i < 3; ++i) tree.part(i).remove_all_hooks();
    tree.lists = {};
  }

  std::array<ExpectedLists, 3> lasting_copies(std::array<ExpectedLists, 3> all) {
    for (ExpectedLists& lists : all) {
      for (auto& list : lists) {
        std::erase_if(list, [](const ExpectedHook& hook) { return hook.options.transient; });
        for (ExpectedHook& hook : list) hook.identity = ++last_identity_;
      }
    }
    return all;
  }

  void clone(const Tree& source) {
    Tree copy{clone_of(*source.pair), lasting_copies(source.lists)};
    trees_.at(pick(trees_.size())) = std::move(copy);
  }

  // The modules go first, and what watches them after.
  static void destroy(Tree& tree) {
    tree.pair.reset();
    EXPECT_FALSE(tree.guard && tree.guard->valid());
    tree = {};
  }

  void toggle_seal(Tree& tree) const {
    if (tree.seal) {
      tree.seal.reset();
    } else if (is_hooked(tree)) {
      EXPECT_THROW((void)seal(*tree.pair), c10::Error);
    } else {
      tree.seal = seal(*tree.pair);
    }
  }

  void save_tree(const Tree& tree) {
    save(*tree.pair, folder_ / "saved");
    saved_ = lasting_copies(tree.lists);
  }

  // A loaded hook takes over from the one with its number, or else from the next that is left.
  static void replace_lasting(std::vector<ExpectedHook>& list, std::vector<ExpectedHook>& added) {
    std::vector<size_t> places(added.size(), list.size());
    for (const bool by_number : {true, false}) {
      for (size_t i = 0; i < added.size(); ++i) {
        for (size_t j = 0; places[i] == list.size() && j < list.size(); ++j) {
          if (list[j].options.transient || std::ranges::count(places, j) != 0 ||
              (by_number && list[j].number != added[i].number)) {
            continue;
          }
          places[i] = j;
          added[i].identity = list[j].identity;
        }
      }
    }
    const bool in_place =
        std::ranges::is_sorted(places) && std::ranges::count(places, list.size()) == 0;
    std::vector<ExpectedHook> result;
    for (size_t j = 0, next = 0; j < list.size(); ++j) {
      if (list[j].options.transient) result.push_back(list[j]);
      if (in_place && next < places.size() && places[next] == j) result.push_back(added[next++]);
    }
    const auto place = std::ranges::find_if(
        result, [](const ExpectedHook& hook) { return !hook.options.prepend; });
    if (!in_place) result.insert(place, added.begin(), added.end());
    list = result;
  }

  void load_tree(Tree& tree) {
    if (!saved_) return;
    if (tree.seal && std::ranges::any_of(*saved_, any_hook)) {
      EXPECT_THROW(load(*tree.pair, folder_ / "saved"), c10::Error);
      return;
    }
    const LoadResult result = load(*tree.pair, folder_ / "saved");
    auto loaded = lasting_copies(*saved_);
    size_t next = 0;
    for (size_t i = 0; i < 12; ++i) {
      auto& added = loaded.at(i / 4).at(i % 4);
      replace_lasting(tree.lists.at(i / 4).at(i % 4), added);
      for (const ExpectedHook& hook : added) {
        handles_.emplace_back(hook.identity, result.hooks.at(next++).handle);
      }
    }
    EXPECT_EQ(next, result.hooks.size());
    tree.guard_valid = false;
    tree.substitute_retired = true;
  }

  void watch(Tree& tree) const {
    tree.guard.emplace(*tree.pair);
    tree.guard_valid = !is_hooked(tree);
  }

  static void substitute(Tree& tree) {
    tree.substitution = tree.pair->substitute([pair = tree.pair.get()](const torch::Tensor& x) {
      Mark::events.emplace_back(0, nullptr);
      return x * pair->first->weight * pair->second->weight;
    });
    tree.substitute_retired = false;
  }

  void call(Tree& tree) {
    Events expected;
    const auto expect = [&](size_t index, size_t kind) {
      for (const ExpectedLists* lists : {&global_, &tree.lists.at(index)}) {
        for (const ExpectedHook& hook : lists->at(kind)) {
          expected.emplace_back(hook.number, &tree.part(index));
        }
      }
    };
    for (const size_t before : {0, 2}) {
      expect(0, before);
      for (const size_t index : {1 + before / 2, 2 - before / 2}) {
        expect(index, before);
        expect(index, before + 1);
      }
      expect(0, before + 1);
    }
    const bool may_compile = tree.substitution && !tree.substitute_retired && !any_hook(global_) &&
                             !any_hook(tree.lists[1]) && !any_hook(tree.lists[2]);
    // The first call may have to find out what it reaches.
    for (const bool settled : {false, true}) {
      Mark::events.clear();
      const torch::Tensor x = leaf(1);
      tree.pair->forward(x).backward();
      EXPECT_EQ(number(x.grad()), 4);
      const bool compiled = std::erase(Mark::events, Events::value_type(0, nullptr)) != 0;
      EXPECT_TRUE(compiled ? may_compile : !(may_compile && settled));
      EXPECT_EQ(Mark::events, expected);
      hooks_run += std::ssize(expected);
      compiled_runs += static_cast<int>(compiled);
    }
  }

  void check_flags() const {
    EXPECT_EQ(has_global_hooks(), any_hook(global_));
    for (const Tree& tree : trees_) {
      EXPECT_EQ(tree.guard && tree.guard->valid(), tree.guard_valid);
      for (size_t i = 0; i < 3; ++i) {
        const Hookable& module = tree.part(i);
        EXPECT_EQ(module.has_hooks(), any_hook(tree.lists.at(i)));
        EXPECT_EQ(module.has_hooks(), !module.hooks().empty());
        EXPECT_EQ(module.is_sealed(), tree.seal.has_value());
        EXPECT_EQ(module.call_is_plain(),
                  !module.call_is_hooked() && !(i == 0 && tree.substitution));
      }
    }
  }

  std::mt19937 random_;
  ScratchFolder folder_;
  std::array<Tree, 3> trees_;
  ExpectedLists global_;
  std::optional<std::array<ExpectedLists, 3>> saved_;
  std::vector<std::pair<int, HookHandle>> handles_;
  int last_identity_ = 0;
};

TEST(RandomOperations, FlagsFollowTheListsAndExactlyTheExpectedHooksRun) {
  int hooks_run = 0;
  int compiled_runs = 0;
  for (int seed = 0; seed < 8 * effort(); ++seed) {
    World world(seed);
    for (int step = 0; step < 250; ++step) {
      world.step();
      ASSERT_FALSE(HasFailure()) << "seed " << seed << ", step " << step;
    }
    hooks_run += world.hooks_run;
    compiled_runs += world.compiled_runs;
  }
  EXPECT_GT(hooks_run, 300);
  EXPECT_GT(compiled_runs, 20);
}

}  // namespace
}  // namespace tenter::testing
