// Call the VDSR example model with binary tensors, through libcurl:
//   g++ -std=c++17 infer.cpp -o infer -lcurl && ./infer 127.0.0.1:8000
#include <curl/curl.h>

#include <cstdio>
#include <cstring>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

// Keeps one connection open. Give each thread a client of its own.
class Client {
 public:
  explicit Client(const std::string& url) {
    curl_easy_setopt(curl_.get(), CURLOPT_URL, url.c_str());
    curl_easy_setopt(curl_.get(), CURLOPT_TIMEOUT, 120L);
    curl_easy_setopt(curl_.get(), CURLOPT_WRITEFUNCTION, Append);
  }

  // Sends the input x, and returns the output y. `shape` is a JSON list.
  std::vector<float> Infer(const std::vector<float>& x, const std::string& shape) {
    const size_t size = x.size() * sizeof(float);
    std::string body = R"({"inputs": [{"name": "x", "datatype": "FP32", "shape": )" + shape +
                       R"(, "parameters": {"binary_data_size": )" + std::to_string(size) +
                       R"(}}], "outputs": [{"name": "y", "parameters": {"binary_data": true}}]})";
    const std::string length = "Inference-Header-Content-Length: " + std::to_string(body.size());
    body.append(reinterpret_cast<const char*>(x.data()), size);

    const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
        curl_slist_append(nullptr, length.c_str()), curl_slist_free_all);
    std::string response;
    curl_easy_setopt(curl_.get(), CURLOPT_HTTPHEADER, headers.get());
    curl_easy_setopt(curl_.get(), CURLOPT_POSTFIELDS, body.data());
    curl_easy_setopt(curl_.get(), CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.size()));
    curl_easy_setopt(curl_.get(), CURLOPT_WRITEDATA, &response);
    if (const CURLcode code = curl_easy_perform(curl_.get())) throw std::runtime_error(curl_easy_strerror(code));

    // A failure has no binary part, and its body is {"error": "..."}.
    curl_header* json_length = nullptr;
    if (curl_easy_header(curl_.get(), "Inference-Header-Content-Length", 0, CURLH_HEADER, -1, &json_length)) {
      throw std::runtime_error(response);
    }
    const std::string bytes = response.substr(std::stoul(json_length->value));
    std::vector<float> y(bytes.size() / sizeof(float));
    std::memcpy(y.data(), bytes.data(), y.size() * sizeof(float));
    return y;
  }

 private:
  static size_t Append(char* data, size_t, size_t size, void* response) {
    static_cast<std::string*>(response)->append(data, size);
    return size;
  }

  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), curl_easy_cleanup};
};

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: infer HOST:PORT");
  Client client("http://" + std::string(argv[1]) + "/v2/models/vdsr/infer");
  const std::vector<float> y = client.Infer(std::vector<float>(32 * 32, 0.5f), "[1, 1, 32, 32]");
  std::printf("y has %zu values, mean %.4f\n", y.size(), std::accumulate(y.begin(), y.end(), 0.0) / y.size());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
