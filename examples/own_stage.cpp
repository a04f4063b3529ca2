// A stage of your own behind a language model: it turns the answer into capitals as that streams past.
//   own_stage "What is a bee?" [MODEL]
#include <reprise/pipeline.h>

#include <iostream>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

using namespace reprise::pipeline;

class Shout : public IStage {
 public:
  explicit Shout(const StageInitContext& init) : ending_(init.config.value("ending", "!")), changed_(init.maxBatch) {}

  void preallocate() override { loud_.reserve(kPieceBytes); }

  void prepare(StageExecContext& ctx) override { changed_[ctx.slot.batchSlot] = 0; }

  StageStatus step(StageExecContext& ctx) override {
    const PortValue input = ctx.in.at("text");
    // With nothing left to read, it is done only if nothing more can come.
    if (input.rows() == 0) return input.complete ? StageStatus::kDone : StageStatus::kBlocked;

    loud_ = input.text().substr(0, kPieceBytes);
    for (char& letter : loud_) {
      if (letter < 'a' || letter > 'z') continue;
      letter += 'A' - 'a';
      ++changed_[ctx.slot.batchSlot];
    }
    ctx.in.consume("text", std::ssize(loud_));
    ctx.out.send("text", textValue(loud_));
    return StageStatus::kMore;
  }

  void finish(StageExecContext& ctx, FinishReason reason) override {
    if (reason == FinishReason::kCompleted) ctx.out.send("text", textValue(ending_));
  }

  Json diagnostics(const RequestSlot& slot) const override { return {{"changed", changed_[slot.batchSlot]}}; }

 private:
  static constexpr size_t kPieceBytes = 4096;  // all that a channel of text holds

  std::string ending_;
  std::string loud_;
  std::vector<int> changed_;
};

int main(int argc, char** argv) try {
  const std::string question = argc > 1 ? argv[1] : "What is a bee?";
  const std::string model = argc > 2 ? argv[2] : reprise::kDefaultModel;

  Runners runners = builtinRunners();
  runners["shout"].create = [](const StageInitContext& init) { return std::make_unique<Shout>(init); };

  // readPipelineFile(path, runners) gives the same from a file.
  const std::vector<PortConfig> text = {{.id = "text", .kind = PortKind::kText, .transport = Transport::kChunkStream}};
  const PipelineConfig config{.stages = {{.id = "think",
                                          .runner = "llm",
                                          .artifact = model,
                                          .inputs = {{"text", "request:text"}},
                                          .emits = text,
                                          .config = R"({"max_generate_length": 64, "temperature": 0})"},
                                         {.id = "shout",
                                          .runner = "shout",
                                          .inputs = {{"text", "think:text"}},
                                          .emits = text,
                                          .config = R"({"ending": "!!"})"}},
                              .terminals = {"shout:text"}};
  SharedResources shared;
  StreamChannel answer;
  Pipeline pipeline(config, shared, runners);
  pipeline.start();

  Request request{.textSink = &answer};
  request.payload.bind("request:text", textValue(question));
  const RequestId id = pipeline.submit(request);
  for (bool last = false; !last;) {
    const Chunk chunk = answer.read();
    std::cout << chunk.text() << std::flush;
    last = chunk.last();
  }

  const Result result = pipeline.take(id);
  if (result.error) throw reprise::Error(*result.error);
  std::cout << "\n" << result.diagnostics()["shout"] << "\n";
  return 0;
} catch (const reprise::Error& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}
