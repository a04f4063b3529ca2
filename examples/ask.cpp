// Streams the answer to one question: ask QUESTION [MODEL]
#include <reprise/runtime.h>

#include <iostream>

int main(int argc, char** argv) try {
  reprise::RuntimeConfig config;
  if (argc > 2) config.model = argv[2];
  reprise::LLMInferenceRuntime runtime(config);

  reprise::LLMGenerationRequest::Request request;
  request.messages = {{"user", {{"text", argc > 1 ? argv[1] : "Why is the sky blue?"}}}};
  request.maxGenerateLength = 200;

  reprise::RequestHandle handle = runtime.submit(request);
  reprise::StreamChunk chunk;
  do {
    chunk = handle.next();
    std::cout << chunk.text << std::flush;
  } while (chunk.finishReason == reprise::FinishReason::kNotFinished);

  const reprise::GenerationResult result = handle.result();
  if (result.error) throw reprise::Error(*result.error);
  std::cout << "\n[" << result.outputIds.size() << " tokens]\n";
} catch (const reprise::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
