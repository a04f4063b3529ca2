#include <gmock/gmock.h>

#include <functional>
#include <nlohmann/json.hpp>
#include <set>

#include "api/opened_model.h"
#include "backends/cuda/device_memory.h"
#include "backends/cuda/graph_session.h"
#include "cuda/host/gpu_model.h"
#include "cuda/host/tally.h"
#include "cuda/standin/grid.h"
#include "cuda/standin/machine.h"
#include "device/script.h"
#include "formats/json.h"
#include "reprise/pipeline.h"
#include "support/expect_error.h"
#include "support/speech_fixtures.h"

// What needs a machine that can be set up at will, or can count.
namespace reprise::testing {
namespace {

using cuda::standin::activity;
using cuda::standin::CaptureFault;
using cuda::standin::Machine;
using cuda::standin::ScopedMachine;
using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr size_t kMiB = size_t{1} << 20;

TEST(StandInRuntime, RunsNothingUntilSomebodyWaits) {
  const ScopedMachine machine;
  Tally tally;
  tally.add(2);
  EXPECT_EQ(activity().kernelsRun, 0);
  EXPECT_EQ(tally.total(), 2);
}

TEST(StandInRuntime, RefusesDuringACaptureWhatCudaRefuses) {
  Tally tally;
  cuda::Event event(0);
  const std::function<void()> refused[] = {
      [&] { tally.stream.synchronize(); }, [] { cuda::DeviceBuffer(0, 1); }, [] { cuda::PinnedBuffer(1); },
      [&] { event.secondsSince(event); },  [&] { tally.setUnit(2); },
  };
  for (const auto& call : refused) {
    tally.stream.beginCapture();
    EXPECT_THAT(call, failsWith(ErrorKind::kInternal, "capturing"));
    EXPECT_THAT([&] { tally.add(1); }, failsWith(ErrorKind::kInternal, "invalidated"));
    EXPECT_THAT([&] { tally.stream.endCapture(); }, failsWith(ErrorKind::kInternal, "invalidated"));
  }
  EXPECT_EQ(tally.total(), 0);
}

TEST(StandInRuntime, RefusesACopyPastAnAllocationOrOnAnotherDevice) {
  cuda::Stream stream(0);
  const cuda::DeviceBuffer own(0, 16);
  const cuda::DeviceBuffer other(1, 16);
  EXPECT_THROW(stream.zero(own.data() + 1, 16), Error);
  EXPECT_THROW(stream.copy(own.data(), other.data(), 16), Error);
}

TEST(DeviceMemory, ComesInBoundedPieces) {
  const ScopedMachine machine({.largestAllocation = 1000});
  cuda::Stream stream(0);
  EXPECT_THAT([] { cuda::DeviceBuffer(0, 2048); }, failsWith(ErrorKind::kCapacity, "KiB on GPU 0", "--memory"));
  const cuda::DevicePool pool(stream, 96, 21, 1000);
  std::set<std::byte*> blocks;
  for (int block = 0; block < 21; ++block) {
    stream.zero(pool[block], 96);
    blocks.insert(pool[block]);
  }
  EXPECT_EQ(blocks.size(), 21);
  EXPECT_THROW(pool[21], Error);
}

TEST(GraphUse, IsUnavailableWhereNothingCanBeCaptured) {
  const ScopedMachine machine({.captureFault = CaptureFault::kAtBegin});
  cuda::Stream stream(0);
  EXPECT_EQ(cuda::DecodeCudaGraphSession::tryCreate(stream), nullptr);
  EXPECT_FALSE(LLMInferenceRuntime(onGpu("llama")).captureDecodingCUDAGraph());
}

// A letter for each of one sequence's decodes: E for eager, R for replayed, and C before it for each capture.
std::string decodeLetters(Script& script, int steps) {
  std::string letters;
  for (int step = 0; step < steps; ++step) {
    const auto before = activity();
    script.step({{0}});
    const auto after = activity();
    letters += std::string(after.captures - before.captures, 'C');
    letters += after.graphLaunches > before.graphLaunches && after.launches == before.launches ? 'R' : 'E';
    EXPECT_EQ(after.allocations, before.allocations);
    EXPECT_EQ(after.waits, before.waits + 1);
  }
  return letters;
}

TEST(GraphUse, WarmsUpTwiceAndCapturesTheNextBucketBeforeItsEdge) {
  const Program program = tinyProgram("llama", Precision::kQ8);
  Script script(*gpuBackend(), program);
  script.step({{0, 9, 1}});
  // Tokens 10 to 16 are in the bucket of 4 pages, and 17 on in that of 8.
  EXPECT_EQ(decodeLetters(script, 10), "EECRRRRCRRRR");
  EXPECT_EQ(cuda::standin::liveGraphs(), 2);
}

TEST(GraphUse, IsOffWithNoGraphs) {
  const Program program = tinyProgram("llama", Precision::kQ8);
  Script script(*gpuBackend(false), program);
  EXPECT_FALSE(script.executable().captureGraphs());
  EXPECT_EQ(decodeLetters(script, 5), "EEEEE");
}

TEST(GraphUse, CapturesEveryBucketAheadWithoutRunningAKernel) {
  const Program program = tinyProgram("lfm2", Precision::kQ8);
  const ScopedMachine machine;
  {
    Script script(*gpuBackend(), program);
    const int64_t before = activity().kernelsRun + activity().launches;
    ASSERT_TRUE(script.executable().captureGraphs());
    EXPECT_EQ(activity().kernelsRun + activity().launches, before);
    EXPECT_EQ(decodeLetters(script, 6), "RRRRRR");
  }
  EXPECT_EQ(cuda::standin::liveGraphs(), 0);
  EXPECT_EQ(cuda::standin::allocatedBytes(0), 0);
}

class FailedCapture : public ::testing::TestWithParam<std::tuple<CaptureFault, int>> {};

TEST_P(FailedCapture, FallsBackToEagerStepsAndIsNotTriedAgain) {
  const auto [fault, ranks] = GetParam();
  const Program program = tinyProgram("llama", Precision::kQ8);
  Script eager(*gpuBackend(false, ranks), program);
  Script failing(*gpuBackend(true, ranks), program);
  eager.step({{0, 8, 1}});
  failing.step({{0, 8, 1}});
  eager.repeat(10, {{0}});

  const ScopedMachine machine({.captureFault = fault, .faultyDevice = ranks - 1});
  ::testing::internal::CaptureStderr();
  failing.repeat(5, {{0}});
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("without a graph"));
  EXPECT_EQ(activity().captures, ranks);
  EXPECT_EQ(activity().graphLaunches, 0);

  // The next bucket is not held back.
  ScopedMachine::set({});
  failing.repeat(5, {{0}});
  EXPECT_EQ(activity().graphLaunches, 2 * ranks);
  EXPECT_EQ(largestDifference(failing.logits, eager.logits), 0);
}

INSTANTIATE_TEST_SUITE_P(GraphUse, FailedCapture,
                         ::testing::Combine(::testing::Values(CaptureFault::kAtBegin, CaptureFault::kAtLaunch,
                                                              CaptureFault::kAtInstantiation),
                                            ::testing::Values(1, 2)));

TEST(DeviceSampling, BringsNoLogitsToTheHostUnlessTheRequestNeedsThem) {
  constexpr int kLength = 4;
  constexpr int kRowBytes = 300 * sizeof(float);
  LLMInferenceRuntime runtime(onGpu("llama"));
  const auto bytesPerToken = [&](const Request& request) {
    const ScopedMachine machine;
    EXPECT_EQ(runtime.submit(request).result().outputIds.size(), 4);
    return activity().downloadedBytes / kLength;
  };
  Request request = sampled({5, 6, 7}, kLength, 1);
  EXPECT_LT(bytesPerToken(request), 200);
  request.logitBias = {{5, 1}};
  EXPECT_GE(bytesPerToken(request), kRowBytes);
}

TEST(DeviceSampling, GivesTheSameBitsInAnyOrderOfThreads) {
  using cuda::standin::Order;
  LLMInferenceRuntime runtime(onGpu("llama"));
  Request request = sampled({5}, 2, 1);
  request.topK = 40;
  const GenerationResult expected = runtime.submit(request).result();
  for (const Order order : {Order::kDescending, Order::kShuffled}) {
    const cuda::standin::Schedule schedule(order);
    expectSameAnswer(runtime.submit(request).result(), expected);
  }
}

// The kind of back end, and what was written to standard error.
std::string choiceOn(const Machine& setting, Device device = Device::kAuto) {
  const ScopedMachine machine(setting);
  ::testing::internal::CaptureStderr();
  const std::string description = makeBackend({.device = device})->description();
  return description.substr(0, description.find(',')) + ";" + ::testing::internal::GetCapturedStderr();
}

TEST(DeviceChoice, IsAGpuThatAgreesWithTheCpu) {
  EXPECT_EQ(choiceOn({}), "CUDA;");
  EXPECT_EQ(choiceOn({}, Device::kCpu), "CPU;");
}

TEST(DeviceChoice, IsQuietlyTheCpuWithNoDriverOrNoCard) {
  EXPECT_EQ(choiceOn({.driver = 0}), "CPU;");
  EXPECT_EQ(choiceOn({.devices = 0}), "CPU;");
}

TEST(DeviceChoice, WarnsOfADriverThatIsTooOld) {
  EXPECT_THAT(choiceOn({.driver = 12040}), AllOf(HasSubstr("CPU;"), HasSubstr("for CUDA 12.4"), HasSubstr("CUDA 13")));
}

TEST(DeviceChoice, WarnsOfAGpuThatFailsItsCheck) {
  EXPECT_THAT(choiceOn({.dropsLastBlock = true}), AllOf(HasSubstr("CPU;"), HasSubstr("where the CPU has")));
  EXPECT_THAT(choiceOn({.lacksKernels = true}), AllOf(HasSubstr("CPU;"), HasSubstr("REPRISE_CUDA_ARCHITECTURES")));
  EXPECT_THAT(choiceOn({.capability = 75}), AllOf(HasSubstr("CPU;"), HasSubstr("sm_80")));
  EXPECT_EQ(choiceOn({.dropsLastBlock = true}, Device::kCuda), "CUDA;");
}

TEST(DeviceChoice, SaysWhyCudaCannotBeHad) {
  const auto loadingOn = [](const Machine& setting, int ranks) {
    return [=] {
      const ScopedMachine machine(setting);
      RuntimeConfig config = onGpu("llama");
      config.tensorParallel = ranks;
      const LLMInferenceRuntime runtime(config);
    };
  };
  EXPECT_THAT(loadingOn({.driver = 0}, 1), failsWith(ErrorKind::kUnsupported, "not installed", "--device cpu"));
  EXPECT_THAT(loadingOn({.devices = 0}, 1), failsWith(ErrorKind::kUnsupported, "CUDA_VISIBLE_DEVICES"));
  EXPECT_THAT(loadingOn({.devices = 1}, 2), failsWith(ErrorKind::kInvalidInput, "--tensor-parallel is 2", "1 GPU."));
  EXPECT_THAT(loadingOn({.libraries = false}, 2), failsWith(ErrorKind::kUnsupported, "nccl"));
}

// On a card, such a launch may wait for the gather while it keeps the other rank from joining.
TEST(TwoRanks, LaunchNothingBehindAGatherThatTheOtherHasNotJoined) {
  const Program program = tinyProgram("llama", Precision::kQ8);
  Script script(*gpuBackend(false, 2), program);
  const ScopedMachine machine;
  script.step({{0}});
  EXPECT_GT(activity().launches, 0);
  EXPECT_EQ(activity().launchesBehindLoneGathers, 0);
}

TEST(TwoRanks, BothStopWhenOneFails) {
  const Program program = tinyProgram("llama", Precision::kQ8);
  Script script(*gpuBackend(true, 2), program);
  const ScopedMachine machine({.devices = 1});
  for (int step = 0; step < 2; ++step) {
    EXPECT_THAT([&] { script.step({{0, 2, 1}}); }, failsWith(ErrorKind::kInternal, "invalid device"));
  }
}

TEST(GpuPipeline, GivesEachModelAStreamAndTheAnswerOfTheCpu) {
  using namespace pipeline;
  const std::vector<PortConfig> text = {{.id = "text", .kind = PortKind::kText, .transport = Transport::kChunkStream}};
  const PipelineConfig config{.stages = {{.id = "hear",
                                          .runner = "whisper",
                                          .artifact = speechFixture("whisper"),
                                          .inputs = {{"audio", "request:audio"}},
                                          .emits = text},
                                         {.id = "think",
                                          .runner = "llm",
                                          .artifact = tinyModel("llama"),
                                          .inputs = {{"text", "hear:text"}},
                                          .emits = text,
                                          .maxSeq = 96,
                                          .streamLane = 1,
                                          .config = R"({"max_generate_length": 5, "temperature": 0})"}},
                              .terminals = {"hear:text", "think:text"}};
  const std::vector<float> samples = warble(1.3);
  const auto textsOn = [&](Device device) {
    SharedResources shared;
    shared.runtime = {.weights = WeightPrecision::kStored, .threads = 1, .cachePages = 8, .device = device};
    Pipeline lanes(config, shared);
    StreamChannel heard;
    StreamChannel answer;
    pipeline::Request request;
    request.portSinks = {{"hear:text", &heard}, {"think:text", &answer}};
    request.payload.bind("request:audio", audioValue(samples, 16000));
    const RequestId id = lanes.submit(request);
    lanes.run();
    EXPECT_FALSE(lanes.take(id).error);
    return std::pair(std::string(heard.read().text()), std::string(answer.read().text()));
  };
  const ScopedMachine machine;
  const auto [heard, answer] = textsOn(Device::kCuda);
  EXPECT_EQ(activity().streams, 3) << "Whisper's encoder and decoder, and the language model";
  EXPECT_GT(activity().graphLaunches, 0);
  EXPECT_EQ(heard, readJsonFile(speechFixture("tiny.json"))["plain"]["text"].get<std::string>()) << "as transformers";
  EXPECT_NE(answer, "");
  EXPECT_EQ(answer, textsOn(Device::kCpu).second);
}

TEST(GpuMemoryPlan, FillsNoMoreThanTheDeviceHas) {
  const ScopedMachine machine({.memoryBytes = 64 * kMiB});
  RuntimeConfig config = {.model = tinyModel("llama"), .memoryBytes = kAmpleMemory, .device = Device::kCuda};
  const LLMInferenceRuntime runtime(config);
  EXPECT_GT(cuda::standin::allocatedBytes(0), 32 * kMiB);
  config.context = 1 << 20;
  EXPECT_THAT([&] { LLMInferenceRuntime{config}; }, failsWith(ErrorKind::kCapacity, "on the GPU", "--device cpu"));
}

TEST(GpuMemoryPlan, DerivesAContextWhoseStateTakesAQuarterAtMost) {
  const EditedModel model("llama");
  model.replace("config.json", "2048", "4000000");
  const ScopedMachine machine({.memoryBytes = 4096 * kMiB});
  const RuntimeConfig config = {.model = model.path(), .device = Device::kCuda};
  const MemoryPlan plan = planMemory(openModel(config), *makeBackend(config), config);
  EXPECT_GT(plan.limits.context, 4096);
  EXPECT_LE(plan.poolBytes(), 1024 * kMiB);
}

TEST(GpuMemoryPlan, CountsAgainstTheHostsMemoryWhereThatIsShared) {
  const ScopedMachine machine({.sharesHostMemory = true, .memoryBytes = 0});
  const RuntimeConfig config = {.model = tinyModel("llama"), .memoryBytes = kAmpleMemory, .device = Device::kCuda};
  EXPECT_EQ(planMemory(openModel(config), *makeBackend(config), config).limit, kAmpleMemory);
}

}  // namespace
}  // namespace reprise::testing
