#include "api/answer_feed.h"

#include "formats/checkpoint.h"
#include "omni/rig.h"

namespace reprise::testing::omni {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// An answer whose tokens count from 0, and come with these texts.
class AnswerFeedTest : public ::testing::Test {
 protected:
  std::vector<int32_t> write(const std::vector<std::string_view>& texts) {
    for (const std::string_view text : texts) channel_->append(next_++, text);
    feed_.update();
    return {feed_.tokens().as<int32_t>().begin(), feed_.tokens().as<int32_t>().end()};
  }

  std::vector<int32_t> end(FinishReason reason) {
    channel_->finish({reason}, "");
    std::vector<int32_t> tokens = write({});
    EXPECT_TRUE(feed_.tokens().complete);
    return tokens;
  }

 private:
  std::shared_ptr<Channel> channel_ = std::make_shared<Channel>(Channel::Mark{64, 1024});
  Reply reply_{Tokenizer::load(openCheckpoint(fixture("tiny"))), std::make_shared<const Question>(), channel_,
               AnswerParser({.open = "<think>", .close = "</think>"}, ThoughtStart::kMayOpen, true, std::nullopt)};
  AnswerFeed feed_{reply_};
  int32_t next_ = 0;
};

TEST_F(AnswerFeedTest, PassesATokenOnOnceTheNextHasCome) {
  EXPECT_THAT(write({"Hello"}), IsEmpty());
  EXPECT_THAT(write({" there"}), ElementsAre(0));
  EXPECT_THAT(write({""}), ElementsAre(0, 1));
  EXPECT_THAT(end(FinishReason::kEndId), ElementsAre(0, 1));
}

TEST_F(AnswerFeedTest, LeavesOutThoughtsAndTheirTags) {
  EXPECT_THAT(write({"<th", "ink>", "Hm", "", "é.", "</", "think>", "\n\n", "", "é", "!", ""}), ElementsAre(8, 9, 10));
}

TEST_F(AnswerFeedTest, LeavesOutAThoughtThatWasCutShort) {
  write({"<think>", "Hm", "", ""});
  EXPECT_THAT(end(FinishReason::kLength), IsEmpty());
}

TEST_F(AnswerFeedTest, LeavesOutTheTokensOfAStopString) {
  write({"One", "", " and two", "", ""});
  EXPECT_THAT(end(FinishReason::kStopWords), ElementsAre(0, 1, 2));
}

}  // namespace
}  // namespace reprise::testing::omni
