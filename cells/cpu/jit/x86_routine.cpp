// The calling convention, and the loops over steps and rows.
#include <cstddef>

#include "cells/cpu/jit/assemble.h"
#include "cells/cpu/jit/x86_assembler.h"
#include "cells/ir/arithmetic.h"

namespace tenter::cpu::jit {
namespace {

using namespace Xbyak::util;  // NOLINT(*-build-using-namespace): the names of the registers.

constexpr int kPageBytes = 4096;

void move_pointers(Assembler& x, const Routine& routine, size_t distance) {
  for (size_t i = 0; i < routine.bases.size(); ++i) {
    if (!routine.bases[i].moves()) continue;
    x.mov(rax, qword[rdi + (i * sizeof(Pointer)) + distance]);
    x.add(qword[rdi + (i * sizeof(Pointer))], rax);
  }
}

// Returns the offset of its entry, which comes last because the size of the frame must be known.
size_t emit_routine(Assembler& x, const Routine& routine) {
  const std::array saved{rbx, r12, r13, r14, r15};
  const Xbyak::Address rows = qword[rbp - (8 * (saved.size() + 1))];
  const Xbyak::Reg64 rows_left = r14;
  const Xbyak::Reg64 steps_left = r15;

  Xbyak::Label step;
  Xbyak::Label row;
  x.align(16);
  x.L(step);
  x.mov(rows_left, rows);
  x.L(row);
  int frame_bytes = 0;
  for (const Block& block : routine.blocks)
    frame_bytes = std::max(frame_bytes, emit_block(x, block));
  move_pointers(x, routine, offsetof(Pointer, bytes_after_row));
  x.dec(rows_left);
  x.jnz(row, Assembler::T_NEAR);
  move_pointers(x, routine, offsetof(Pointer, bytes_after_step));
  x.dec(steps_left);
  x.jnz(step, Assembler::T_NEAR);
  for (size_t i = 0; i < saved.size(); ++i) x.mov(saved[i], qword[rbp - (8 * (i + 1))]);
  x.vzeroupper();
  x.leave();
  x.ret();

  const size_t entry = x.getSize();
  x.endbr64();
  x.push(rbp);
  x.mov(rbp, rsp);
  for (const Xbyak::Reg64& each : saved) x.push(each);
  x.push(rsi);
  x.mov(steps_left, rdx);
  x.sub(rsp, frame_bytes);
  x.and_(rsp, -kVectorBytes);
  x.jmp(step, Assembler::T_NEAR);
  return entry;
}

}  // namespace

std::optional<MachineCode> assemble(std::span<const Routine> routines, int lanes) {
  const auto assembler = std::make_shared<Assembler>(lanes);
  std::vector<size_t> offsets;
  for (const Routine& routine : routines) offsets.push_back(emit_routine(*assembler, routine));
  try {
    assembler->finish();
  } catch (const Xbyak::Error& error) {
    if (error == Xbyak::ERR_CANT_PROTECT) return std::nullopt;
    throw;
  }
  // The last page stands for the assembler's labels.
  MachineCode code{assembler,
                   sizeof(Assembler) + ir::round_up(assembler->getSize(), kPageBytes) + kPageBytes};
  for (const size_t offset : offsets)
    code.entries.push_back(reinterpret_cast<Entry>(assembler->getCode<char*>() + offset));
  return code;
}

}  // namespace tenter::cpu::jit
