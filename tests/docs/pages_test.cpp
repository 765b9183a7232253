// Keeps the tutorial and the reference in step with the code that they show.
#include <algorithm>
#include <cctype>
#include <regex>
#include <set>

#include "inlay/tests/support/catch.h"
#include "inlay/tools/command/files.h"

namespace inlay::test {
namespace {

namespace fs = std::filesystem;
using Strings = std::vector<std::string>;
using Names = std::set<std::string>;

const fs::path root = INLAY_SOURCE_DIR;

std::string source_file(const fs::path& path) { return command::read_file(root / path); }

// Each stretch of `text` from an `opening` to the next `closing`, or to the end.
Strings between(const std::string& text, const std::string& opening, const std::string& closing) {
  Strings found;
  for (size_t at = text.find(opening); at != std::string::npos; at = text.find(opening, at)) {
    at += opening.size();
    found.push_back(text.substr(at, text.find(closing, at) - at));
  }
  return found;
}

Strings matches(const std::string& text, const std::string& pattern) {
  const std::regex expression(pattern);
  return {std::sregex_token_iterator(text.begin(), text.end(), expression), {}};
}

// Finds the names that a header declares, but for what is private, and what is in or of `detail`.
// It reads only as much of C++ as declarations need.
class PublicNames {
 public:
  explicit PublicNames(const std::string& header)
      : tokens_(matches(header, R"(//.*|#.*|"[^"]*"|operator[^(]*|\w+|::|\S)")) {
    std::erase_if(tokens_, [](const auto& t) { return t.starts_with("//") || t.starts_with('#'); });
    read_scope(/*is_public=*/true, /*is_enum=*/false);
  }

  const Names& names() const { return names_; }

 private:
  static bool is_name(const std::string& token) {
    return std::isalpha(token.front()) != 0 && !token.starts_with("operator") &&
           token != "requires";
  }

  void skip_brackets(const std::string& opening, const std::string& closing) {
    for (int depth = 1; depth > 0; ++next_) {
      depth += (tokens_.at(next_) == opening) - (tokens_.at(next_) == closing);
    }
  }

  void read_scope(bool is_public, bool is_enum) {
    Strings head;  // The declaration so far, without what is in brackets.
    bool has_name = false;
    const auto has = [&](const char* word) { return std::ranges::count(head, word) > 0; };
    while (next_ < tokens_.size()) {
      const std::string& token = tokens_[next_++];
      if (token == ":" && (has("public") || has("protected") || has("private"))) {
        is_public = !has("private");
        head.clear();
        continue;
      }
      if (!has_name && !head.empty() && token.size() == 1 && token.find_first_of("({}=:;,") == 0) {
        has_name = true;
        const bool inherits = has("using") && token == ";";
        const bool counts = is_public && !has("detail") && !has("namespace") && !inherits;
        if (counts && is_name(head.back())) names_.insert(head.back());
      }
      if (token == "}") return;
      if (token == "(") skip_brackets("(", ")");
      if (token == "<") skip_brackets("<", ">");
      if (token == "{") {
        const bool declares = has("namespace") || has("class") || has("struct");
        if (declares && is_public && !(has("namespace") && has("detail"))) {
          read_scope(has("enum") || !has("class"), has("enum"));
        } else {
          skip_brackets("{", "}");
        }
      }
      head.push_back(token);
      if (token == ";" || token == "{" || (is_enum && token == ",")) {
        head.clear();
        has_name = false;
      }
    }
  }

  Strings tokens_;
  size_t next_ = 0;
  Names names_;
};

void add_included_dsl_headers(const std::string& header, Names& headers) {
  for (const std::string& name : between(source_file("dsl/" + header), "\"inlay/dsl/", "\"")) {
    if (headers.insert(name).second) add_included_dsl_headers(name, headers);
  }
}

TEST_CASE("each C++ block of the introductions is part of one of the tutorial's files") {
  const char* page = GENERATE("docs/tutorial.md", "docs/coming_from.md");
  Strings files{source_file("dsl/kernels/attention/attention.cpp"),
                source_file("dsl/kernels/attention/key_loop.cpp"),
                source_file("dsl/parts/softmax.cpp")};
  for (const auto& entry : fs::directory_iterator(root / "docs/tutorial")) {
    files.push_back(source_file(entry.path()));
  }
  const Strings blocks = between(source_file(page), "```cpp\n", "```");
  REQUIRE_FALSE(blocks.empty());
  for (const std::string& block : blocks) {
    INFO(block);
    const auto has_block = [&](const std::string& file) {
      return file.find(block) != std::string::npos;
    };
    CHECK(std::ranges::any_of(files, has_block));
  }
}

TEST_CASE("a header's public names are told from the rest") {
  const PublicNames found(R"(
    #include <vector>
    namespace inlay {
    namespace detail { struct Hidden { int hidden; }; }
    enum class Colour : uint8_t { red, green };  // Not commented(), though.
    using Pair = std::array<int, 2>;
    template <typename T = void>
    bool operator<(T left, T right);
    class Box : public Base {
      int unlabelled;
     public:
      using Base::Base;
      std::function<void(int argument)> field{};
      int method(int parameter = 0) const { return local(parameter); }
      detail::Handle handle() const;
     private:
      struct Inner { int inner; };
    };
    inline constexpr int limit = other;
    })");
  CHECK(found.names() ==
        Names{"Colour", "red", "green", "Pair", "Box", "field", "method", "limit"});
}

TEST_CASE("the reference has each public name of the DSL, under its header") {
  const std::string page = source_file("docs/reference.md");
  Names headers;
  add_included_dsl_headers("inlay.h", headers);
  REQUIRE(headers.contains("value.h"));
  for (const std::string& header : headers) {
    Names listed{"here"};  // The page explains it once, at its top.
    for (const std::string& section : between(page, "\n## " + header + "\n", "\n## ")) {
      for (const std::string& code : matches(section, "`[^`]*`")) {
        for (const std::string& word : matches(code, R"(\w+)")) listed.insert(word);
      }
    }
    const PublicNames declared(source_file("dsl/" + header));
    for (const std::string& name : declared.names()) {
      INFO("docs/reference.md lacks `" << name << "` under \"## " << header << '"');
      CHECK(listed.contains(name));
    }
  }
}

}  // namespace
}  // namespace inlay::test
