#include "module/io/formats/pickle.h"

#include <absl/strings/escaping.h>

#include <bit>
#include <map>

#include "module/io/formats/pickle_opcodes.h"
#include "module/io/formats/text.h"

namespace tenter::io {
namespace {

using Kind = PickleValue::Kind;

// A state dict takes about 25 values a tensor.
constexpr size_t kMaxValues = 10'000'000;

void append_utf8(std::string& text, uint32_t code) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  const uint32_t following =
      1 + static_cast<int>(code >= 0x800) + static_cast<int>(code >= 0x10000);
  text.push_back(static_cast<char>((0xFF80U >> following) | (code >> (6 * following))));
  for (uint32_t i = following; i-- > 0;) {
    text.push_back(static_cast<char>(0x80U | ((code >> (6 * i)) & 0x3FU)));
  }
}

// Python's "raw-unicode-escape": Latin-1, with \uXXXX and \UXXXXXXXX.
std::string decode_raw_unicode(Bytes line) {
  std::string text;
  for (Cursor cursor(line); !cursor.rest().empty();) {
    std::optional<uint32_t> code;
    if (cursor.rest().starts_with("\\u") || cursor.rest().starts_with("\\U")) {
      code = parse_number<uint32_t>(cursor.take(cursor.take(2)[1] == 'u' ? 4 : 8), 16);
    } else {
      code = cursor.take<uint8_t>();
    }
    if (!code) refuse_as_damaged("a string in the pickle has a broken escape");
    append_utf8(text, *code);
  }
  return text;
}

// Python 2's repr() of a string.
std::string decode_quoted(Bytes line) {
  std::string text;
  if (line.size() < 2 || !absl::CUnescape(std::string(line.substr(1, line.size() - 2)), &text)) {
    refuse_as_damaged("a string in the pickle is not properly quoted");
  }
  return text;
}

class Unpickler {
 public:
  Unpickler(Cursor& input, Pickle& pickle) : input_(input), pickle_(pickle) {}

  const PickleValue* run() {
    for (auto opcode = input_.take<Opcode>(); opcode != Opcode::kStop;
         opcode = input_.take<Opcode>()) {
      if (!(read_number(opcode) || read_text(opcode) || build_container(opcode) ||
            build_object(opcode) || rearrange(opcode))) {
        refuse_as_damaged("the pickle has the unknown opcode ", static_cast<int>(opcode));
      }
    }
    return pop();
  }

 private:
  using Values = std::vector<const PickleValue*>;

  // Each of these five returns false for an opcode of another group.
  bool read_number(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case kNone:
        push({});
        break;
      case kNewtrue:
      case kNewfalse:
        push({Kind::kBool, static_cast<int64_t>(opcode == kNewtrue)});
        break;
      case kInt:
      case kLong:
        push_decimal(input_.take_line());
        break;
      case kBinint:
        push({Kind::kInteger, input_.take<int32_t>()});
        break;
      case kBinint1:
        push({Kind::kInteger, input_.take<uint8_t>()});
        break;
      case kBinint2:
        push({Kind::kInteger, input_.take<uint16_t>()});
        break;
      case kLong1:
        push_twos_complement(input_.take_counted<uint8_t>());
        break;
      case kLong4:
        push_twos_complement(input_.take_counted<uint32_t>());
        break;
      case kFloat: {
        const auto value = parse_number<double>(input_.take_line());
        value ? push({Kind::kFloat, std::bit_cast<int64_t>(*value)}) : push({});
        break;
      }
      case kBinfloat:
        push({Kind::kFloat, std::bit_cast<int64_t>(__builtin_bswap64(input_.take<uint64_t>()))});
        break;
      default:
        return false;
    }
    return true;
  }

  bool read_text(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case kString:
        push_text(pickle_.decoded_texts.emplace_back(decode_quoted(input_.take_line())));
        break;
      case kUnicode:
        push_text(pickle_.decoded_texts.emplace_back(decode_raw_unicode(input_.take_line())));
        break;
      case kShortBinstring:
      case kShortBinbytes:
      case kShortBinunicode:
        push_text(input_.take_counted<uint8_t>());
        break;
      case kBinstring:
      case kBinbytes:
      case kBinunicode:
        push_text(input_.take_counted<uint32_t>());
        break;
      case kBinbytes8:
      case kBytearray8:
      case kBinunicode8:
        push_text(input_.take_counted<uint64_t>());
        break;
      default:
        return false;
    }
    return true;
  }

  bool build_container(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case kEmptyList:
      case kEmptyTuple:
        push({Kind::kSequence});
        break;
      case kEmptyDict:
        push({Kind::kDict});
        break;
      case kEmptySet:
        push({});
        break;
      case kList:
      case kTuple:
        push_sequence(pop_marked());
        break;
      case kTuple1:
        push_sequence(pop_values(1));
        break;
      case kTuple2:
        push_sequence(pop_values(2));
        break;
      case kTuple3:
        push_sequence(pop_values(3));
        break;
      case kFrozenset:
        pop_marked();
        push({});
        break;
      case kDict: {
        const Values items = pop_marked();
        push({Kind::kDict});
        set_items(items);
        break;
      }
      case kAppend:
        append(pop_values(1));
        break;
      case kAppends:
      case kAdditems:
        append(pop_marked());
        break;
      case kSetitem:
        set_items(pop_values(2));
        break;
      case kSetitems:
        set_items(pop_marked());
        break;
      default:
        return false;
    }
    return true;
  }

  bool build_object(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case kGlobal:
        push_named_global();
        break;
      case kStackGlobal:
        push_global();
        break;
      case kExt1:
        input_.take(1);
        push({});
        break;
      case kExt2:
        input_.take(2);
        push({});
        break;
      case kExt4:
        input_.take(4);
        push({});
        break;
      case kNewobjEx:
        pop();
        push_object();
        break;
      case kReduce:
      case kNewobj:
        push_object();
        break;
      case kInst: {
        Values arguments = pop_marked();
        push_named_global();
        push_sequence(std::move(arguments));
        push_object();
        break;
      }
      case kObj:
        pop_marked();
        push({});
        break;
      case kBuild: {
        const PickleValue* const state = pop();
        top().state = state;
        break;
      }
      case kPersid:
        push_text(input_.take_line());
        [[fallthrough]];
      case kBinpersid:
        push({.kind = Kind::kPersistent, .origin = pop()});
        break;
      default:
        return false;
    }
    return true;
  }

  bool rearrange(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case kProto:
        if (const int protocol = input_.take<uint8_t>(); protocol > 5) {
          refuse("expected a pickle protocol from 0 to 5, but got ", protocol,
                 ". Save it with pickle_protocol=2.");
        }
        break;
      case kFrame:
        input_.take<uint64_t>();
        break;
      case kReadonlyBuffer:
        break;
      case kNextBuffer:
        push({});
        break;
      case kMark:
        marks_.push_back(stack_.size());
        break;
      case kPop:
        !marks_.empty() && marks_.back() == stack_.size() ? pop_marked() : pop_values(1);
        break;
      case kPopMark:
        pop_marked();
        break;
      case kDup:
        stack_.push_back(&top());
        break;
      case kPut:
        memo_[take_decimal_index()] = &top();
        break;
      case kBinput:
        memo_[input_.take<uint8_t>()] = &top();
        break;
      case kLongBinput:
        memo_[input_.take<uint32_t>()] = &top();
        break;
      case kMemoize:
        memo_.insert_or_assign(uint64_t{memo_.size()}, &top());
        break;
      case kGet:
        recall(take_decimal_index());
        break;
      case kBinget:
        recall(input_.take<uint8_t>());
        break;
      case kLongBinget:
        recall(input_.take<uint32_t>());
        break;
      default:
        return false;
    }
    return true;
  }

  void push(PickleValue value) {
    if (pickle_.values.size() == kMaxValues) {
      refuse("expected at most ", kMaxValues,
             " values beside the tensors' data, but it has more. Save the state dict alone.");
    }
    stack_.push_back(&pickle_.values.emplace_back(std::move(value)));
  }
  void push_text(std::string_view text) { push({.kind = Kind::kString, .text = text}); }
  void push_sequence(Values items) { push({.kind = Kind::kSequence, .items = std::move(items)}); }

  void push_decimal(Bytes line) {
    if (line == "00" || line == "01") return push({Kind::kBool, line[1] - '0'});
    if (line.ends_with('L')) line.remove_suffix(1);
    const auto value = parse_number<int64_t>(line);
    value ? push({Kind::kInteger, *value}) : push({});
  }

  void push_twos_complement(Bytes bytes) {
    if (bytes.size() > sizeof(int64_t)) return push({});
    int64_t value = !bytes.empty() && static_cast<int8_t>(bytes.back()) < 0 ? -1 : 0;
    bytes.copy(reinterpret_cast<char*>(&value), bytes.size());
    push({Kind::kInteger, value});
  }

  void push_named_global() {
    push_text(input_.take_line());
    push_text(input_.take_line());
    push_global();
  }

  void push_global() {
    const Values parts = pop_values(2);
    push({.kind = Kind::kGlobal, .text = parts[1]->text, .origin = parts[0]});
  }

  void push_object() {
    const Values parts = pop_values(2);
    push({.kind = Kind::kObject, .origin = parts[0], .arguments = parts[1]});
  }

  void append(const Values& items) {
    PickleValue& list = top();
    if (list.kind == Kind::kSequence) {
      list.items.insert(list.items.end(), items.begin(), items.end());
    }
  }

  void set_items(const Values& items) {
    PickleValue& dict = top();
    if (items.size() % 2 != 0 || (dict.kind != Kind::kDict && dict.kind != Kind::kObject)) {
      refuse_as_damaged("the pickle has a broken dict");
    }
    dict.items.insert(dict.items.end(), items.begin(), items.end());
  }

  uint64_t take_decimal_index() {
    const auto index = parse_number<uint64_t>(input_.take_line());
    if (!index) refuse_as_damaged("the pickle has a broken reference");
    return *index;
  }

  void recall(uint64_t index) {
    const auto found = memo_.find(index);
    if (found == memo_.end()) refuse_as_damaged("the pickle refers to a value that it lacks");
    stack_.push_back(found->second);
  }

  void need(size_t count) const {
    if (stack_.size() - (marks_.empty() ? 0 : marks_.back()) < count) {
      refuse_as_damaged("the pickle uses a value that it lacks");
    }
  }

  PickleValue& top() const {
    need(1);
    return *stack_.back();
  }

  const PickleValue* pop() { return pop_values(1)[0]; }

  Values pop_values(size_t count) {
    need(count);
    Values values(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return values;
  }

  Values pop_marked() {
    if (marks_.empty()) refuse_as_damaged("the pickle ends a list that it has not begun");
    Values values = pop_values(stack_.size() - marks_.back());
    marks_.pop_back();
    return values;
  }

  Cursor& input_;
  Pickle& pickle_;
  std::vector<PickleValue*> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, PickleValue*> memo_;
};

}  // namespace

Pickle read_pickle(Cursor& cursor) {
  Pickle pickle;
  const size_t before = cursor.rest().size();
  pickle.root = Unpickler(cursor, pickle).run();
  pickle.bytes = before - cursor.rest().size();
  return pickle;
}

}  // namespace tenter::io
