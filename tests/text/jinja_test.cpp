#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <string>

#include "formats/json.h"
#include "support/expect_error.h"
#include "support/repeated.h"
#include "text/chat_template.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/parser.h"

namespace reprise::jinja {
namespace {

using testing::failsWith;
using testing::repeated;

Output run(const std::string& source, std::string_view usersText = "", uint64_t maxSteps = 1'000'000) {
  return render(parse(source), {{Text("u"), Text(usersText, Origin::kRequest)}}, maxSteps);
}

auto running(std::string source, uint64_t maxSteps = 1'000'000) {
  return [source = std::move(source), maxSteps] { run(source, "", maxSteps); };
}

// The output, with users' text in «».
std::string showOrigin(const std::string& source, std::string_view usersText) {
  Output output = run(source, usersText);
  for (auto range = output.fromRequest.rbegin(); range != output.fromRequest.rend(); ++range) {
    output.text.insert(range->end, "»").insert(range->begin, "«");
  }
  return output.text;
}

// Sets ns.x to `first`, and then to `next` so many times.
std::string iterated(const std::string& first, const std::string& next, int count) {
  return "{% set ns = namespace(x=" + first + ") %}{% for i in range(" + std::to_string(count) +
         ") %}{% set ns.x = " + next + " %}{% endfor %}";
}

TEST(JinjaLanguage, RendersOrFailsAsTransformersDoes) {
  const Json fixture = readJsonFile(REPRISE_FIXTURES "/templates/language.json");
  const Json messages = Json::parse(R"([{"role": "user", "content": "Hi"}])");
  ASSERT_FALSE(fixture["cases"].empty());
  for (const Json& example : fixture["cases"]) {
    Json outcome;
    std::string problem;
    try {
      const ChatTemplate chatTemplate({.standard = example["template"]}, fixture["special_tokens"]);
      outcome = chatTemplate.render(messages, {.variables = &fixture["variables"]}).text;
    } catch (const Error& error) {
      problem = error.what();
    }
    EXPECT_EQ(outcome.dump(), example["expected"].dump()) << example["name"] << " " << problem;
  }
}

TEST(JinjaErrors, NameTheLineAndTheCause) {
  constexpr auto kInvalid = ErrorKind::kInvalidInput;
  EXPECT_THAT(running("a\n{# \n #}\n{{ (1 }}"), failsWith(kInvalid, "line 4", "expected ')'"));
  EXPECT_THAT(running("{% for x in y %}\n"), failsWith(kInvalid, "'endfor'", "the end"));
  EXPECT_THAT(running("\n{% include 'x' %}"), failsWith(kInvalid, "line 2", "'include'"));
  EXPECT_THAT(running("\n\n{{ 'a' + {}['role'] }}"), failsWith(kInvalid, "line 3", "'role' is undefined"));
  EXPECT_THAT(running("{{ 1 | urlize }}"), failsWith(ErrorKind::kUnsupported, "filter 'urlize'"));
  EXPECT_THAT(running("{{ 1 is prime }}"), failsWith(ErrorKind::kUnsupported, "test 'prime'"));
}

TEST(JinjaErrors, EveryTruncatedTemplateRendersOrFailsCleanly) {
  const Json fixture = readJsonFile(REPRISE_FIXTURES "/templates/language.json");
  for (const Json& example : fixture["cases"]) {
    const std::string source = example["template"];
    for (size_t length = 0; length < source.size(); ++length) {
      try {
        run(source.substr(0, length));
      } catch (const Error& error) {
        ASSERT_THAT(error.what(), ::testing::StartsWith("line ")) << source.substr(0, length);
      }
    }
  }
}

TEST(JinjaOrigin, FollowsUsersTextThroughEveryOperation) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"{{ '<' + u + '>' ~ u ~ u }}", "<« a,B »>« a,B  a,B »"},
      {"{{ ('<' + u + '>')[:3] }}{{ (u + '>')[-1] }}{{ (u + '>')[::-2] }}", "<« a»>>«Ba»"},
      {"{{ ('<' + u) | trim }}|{{ u.lstrip(' a') }}", "<« a,B»|«,B »"},
      {"{{ u.split(',') | join('|') }}|{{ u.partition(',')[1] }}", "« a»|«B »|«,»"},
      {"{{ u | replace(',', '|') }}|{{ 'x-x'.replace('-', u[1]) }}", "« a»|«B »|x«a»x"},
      {"{{ ('é' + u) | upper }}|{{ u | lower }}|{{ u | title }}", "É« A,B »|« a,b »|« A,b »"},
      {"{{ {u[1]: [u[3], 'c']} | tojson }}", R"({"«a»": ["«B»", "c"]})"},
      {"{{ [u[1], 'c'] }}", "['«a»', 'c']"},
      {"{{ '<%s>' % u[1] }}{{ '<{:>2}>'.format(u[1]) }}{{ u.format() }}", "<«a»>< «a»>« a,B »"},
      {"{% for c in u | trim %}{{ c }}.{% endfor %}", "«a».«,».«B»."},
      {"{% macro f(x) %}<{{ x }}>{% endmacro %}{% set y %}{{ f(u) }}{% endset %}{{ y | safe }}", "<« a,B »>"},
      {"{{ ('x\n' + u) | indent(1) }}|{{ u[1] | center(3) }}|{{ strftime_now(u) }}", "x\n « a,B »| «a» |« a,B »"},
      {"{{ dict(**{u: 1}) | first }}|{{ [u] | unique | first }}", "« a,B »|« a,B »"},
  };
  for (const auto& [source, expected] : cases) EXPECT_EQ(showOrigin(source, " a,B "), expected) << source;
}

TEST(JinjaOrigin, CoversWhatStandsInForUsersText) {
  EXPECT_EQ(showOrigin("{{ u | tojson }}{{ u | e }}", "\"\n"), "\"«\\\"\\n»\"«&#34;\n»");
  EXPECT_EQ(showOrigin("{{ u.format('') }}", "{:|>2}"), "«||»");
}

TEST(JinjaLimits, RefuseDeepSyntax) {
  for (const std::string& source : {
           "{{ " + repeated("(", 20'000) + "1 }}",
           "{{ " + repeated("[f(", 20'000) + "1 }}",
           "{{ " + repeated("not ", 20'000) + "1 }}",
           "{{ " + repeated("-", 20'000) + "1 }}",
           "{{ " + repeated("1 if 1 else ", 20'000) + "1 }}",
           "{{ 1" + repeated(" or 1", 20'000) + " }}",
           "{{ x" + repeated(" | trim", 20'000) + " }}",
           "{{ x" + repeated(".y()", 20'000) + " }}",
           "{% set " + repeated("(", 20'000) + " %}",
           "{% filter e" + repeated("|e", 20'000) + " %}{% endfilter %}",
           repeated("{% if 1 %}", 20'000),
       }) {
    EXPECT_THAT(running(source), failsWith(ErrorKind::kCapacity, "levels deep")) << source.substr(0, 30);
  }
  EXPECT_EQ(run("{{ 0" + repeated(" + 1", 20'000) + " }}").text, "20000");
  EXPECT_THAT(running(std::string((1 << 20) + 1, 'a')), failsWith(ErrorKind::kCapacity, "longer than 1"));
}

TEST(JinjaLimits, RefuseDeepRecursionAndDeepValues) {
  for (const std::string& source : {
           std::string("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"),
           std::string("{% macro f(x=f()) %}{% endmacro %}{{ f() }}"),
           iterated("1", "[ns.x]", 1000),
           iterated("1", "{'a': ns.x}.get", 1000),
       }) {
    EXPECT_THAT(running(source), failsWith(ErrorKind::kCapacity, "levels deep")) << source;
  }
}

TEST(JinjaLimits, CountTheWorkWithinOperations) {
  const std::string loop = "{% for i in range(1000) %}";
  const std::string text = "{% set s = 'a' * 1000 * 100 %}" + loop;
  for (const std::string& source : {
           loop + loop + loop + "{% endfor %}{% endfor %}{% endfor %}",
           iterated("1", "[ns.x, ns.x]", 60) + "{{ ns.x == ns.x }}",
           iterated("1", "[ns.x, ns.x]", 60) + "{{ ns.x | tojson }}",
           text + "{{ 'b' in s }}{% endfor %}",
           text + "{{ s | length }}{% endfor %}",
           text + "{{ s.rfind('b') }}{% endfor %}",
           std::string("{{ range(20000) | unique | list }}"),
           std::string("{{ 1 ** 9000000000000000000 }}"),
       }) {
    EXPECT_THAT(running(source), failsWith(ErrorKind::kCapacity, "1,000,000 steps")) << source;
  }
}

TEST(JinjaLimits, RefuseHugeValues) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {iterated("'a'", "ns.x + ns.x", 60), "of text"},
      {"{% set s = 'a' * 1000 * 1000 %}{% for i in range(100) %}{{ s }}{% endfor %}", "of text"},
      {"{{ 'a'.center(10 ** 15) }}", "of text"},
      {"{{ 'a' * 10 ** 15 }}", "of text"},
      {"{{ [1] | tojson(indent=10 ** 15) }}", "of text"},
      {"{{ '%999999999999d' % 1 }}", "of text"},
      {iterated("[]", "ns.x + ['a' * 1000 * 10000]", 100), "of memory"},
      {"{{ (range(100000) | list) * 10 ** 15 }}", "of memory"},
      {"{{ [1] | batch(10 ** 15, 0) }}", "of memory"},
      {"{{ range(10 ** 15) }}", "100,000 items"},
      {"{{ dict(*range(1000)) }}", "256 arguments"},
      {"{{ 2 ** 64 }}", "64 bits"},
      {"{{ (-9223372036854775807 - 1) // -1 }}", "64 bits"},
      {"{{ '%d' % 1e300 }}", "64 bits"},
  };
  for (const auto& [source, cause] : cases) {
    EXPECT_THAT(running(source, 20'000'000), failsWith(ErrorKind::kCapacity, cause)) << source;
  }
}

TEST(JinjaLimits, CountOnlyTheMemoryStillInUse) {
  EXPECT_EQ(run(iterated("''", "'a'.center(1000000)", 300) + "{{ ns.x | trim }}", "", 20'000'000).text, "a");
}

TEST(JinjaLimits, SurviveValuesThatOutliveTheirBlock) {
  EXPECT_EQ(run(iterated("none", "namespace(next=ns.x, ring=ns)", 50'000) + "ok", "", 20'000'000).text, "ok");
  const std::string start = "{% set ns = namespace() %}{% for i in [1, 2, 3] if i > 0 %}";
  EXPECT_EQ(run(start + "{% set ns.x = loop %}{% break %}{% endfor %}{{ ns.x.index }}{{ ns.x.last }}").text, "1True");
  EXPECT_THAT(running(start + "{% macro f() %}{{ i }}{% endmacro %}{% set ns.f = f %}{% endfor %}{{ ns.f() }}"),
              failsWith(ErrorKind::kInvalidInput, "has ended"));
}

}  // namespace
}  // namespace reprise::jinja
