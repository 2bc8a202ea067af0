// Machine code on hosts that restrict executable memory. Each restriction is set in a child.
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <sstream>
#include <string>

#include "tests/kernels/comparison.h"
#include "tests/kernels/power_step.h"

namespace tenter::testing {
namespace {

// From now on, an mmap or mprotect that asks for all of `protection` meets `action`.
bool restrict_mappings(unsigned protection, unsigned action) {
  std::array<sock_filter, 9> filter{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 1, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_pkey_mprotect, 0, 4),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, protection),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, protection, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, action),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{filter.size(), filter.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

// Such as "r-xp".
std::string permissions_at(const void* address) {
  const auto wanted = reinterpret_cast<uintptr_t>(address);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    uintptr_t begin = 0;
    uintptr_t end = 0;
    char dash = 0;
    std::string permissions;
    std::istringstream(line) >> std::hex >> begin >> dash >> end >> permissions;
    if (begin <= wanted && wanted < end) return permissions;
  }
  return "unmapped";
}

class ExecutableMemoryDeathTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!has_avx2()) GTEST_SKIP() << "This processor gets no machine code.";
  }

  // Says what happened on stderr.
  [[noreturn]] void run_restricted(unsigned protection, unsigned action) {
    if (!restrict_mappings(protection, action)) {
      std::cerr << "The kernel refuses a seccomp filter.";
      std::_Exit(1);
    }
    const bool is_right = gives_plain_result<float>(programs_, step_, call_, dice_) &&
                          gives_plain_result<double>(programs_, step_, call_, dice_);
    std::cerr << (is_right ? "right" : "wrong") << " and "
              << (code_bytes_.load() > 0 ? "compiled" : "interpreted");
    std::_Exit(0);
  }

  MachineCodeAllowed allowed_{true};
  Dice dice_{0};
  Step step_ = power_step(1001);
  std::atomic<size_t> code_bytes_ = 0;
  cpu::Programs programs_{step_.graph, &code_bytes_};
  Call call_ = with_arrays({.steps = 80, .threads = 2}, step_, dice_);
};

TEST_F(ExecutableMemoryDeathTest, IsNeverWritable) {
  EXPECT_EXIT(run_restricted(PROT_WRITE | PROT_EXEC, SECCOMP_RET_KILL_PROCESS),
              ::testing::ExitedWithCode(0), "right and compiled");
}

TEST_F(ExecutableMemoryDeathTest, IsLeftOutWhereTheHostRefusesIt) {
  for (const unsigned error : {EACCES, EPERM}) {
    EXPECT_EXIT(run_restricted(PROT_EXEC, SECCOMP_RET_ERRNO | error), ::testing::ExitedWithCode(0),
                "right and interpreted");
  }
}

TEST_F(ExecutableMemoryDeathTest, EndsWithItsProgram) {
  const void* code = nullptr;
  {
    const cpu::Program program = cpu::lower(step_.graph, {.target = {cpu::InstructionSet::kAvx2}});
    ASSERT_FALSE(program.machine_code.entries.empty());
    code = reinterpret_cast<const void*>(program.machine_code.entries[0]);
    EXPECT_EQ(permissions_at(code), "r-xp");
  }
  EXPECT_EQ(permissions_at(code).find('x'), std::string::npos);
}

}  // namespace
}  // namespace tenter::testing
