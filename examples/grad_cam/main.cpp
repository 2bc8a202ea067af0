// Trains a small convolutional net to tell rings from crosses, and draws where it looks, by
// Grad-CAM (Selvaraju et al., 2017). The hooked layer is followed by an in-place ReLU, which Python
// refuses.
#include <tenter/capture.h>
#include <tenter/nn.h>
#include <torch/optim/adam.h>

#include <fstream>
#include <iostream>

namespace {

namespace nn = tenter::nn;
using torch::Tensor;

constexpr int64_t kSide = 32;
constexpr int64_t kRadius = 4;

struct Images {
  Tensor pixels;  // [count, 1, kSide, kSide]
  Tensor labels;  // 0 for a ring, 1 for a cross
  Tensor near_shape;
};

Images draw_images(int64_t count) {
  const auto from_centre = [&](const Tensor& places) {
    return (places - torch::randint(kRadius, kSide - kRadius, {count, 1, 1, 1})).abs();
  };
  const Tensor down = from_centre(torch::arange(kSide).view({kSide, 1}));
  const Tensor across = from_centre(torch::arange(kSide));
  const Tensor distance = torch::hypot(down.to(torch::kFloat), across.to(torch::kFloat));
  const Tensor ring = (distance - kRadius).abs() < 0.6;
  const Tensor cross = (down * across == 0) & (distance <= kRadius);
  const Tensor labels = torch::randint(2, {count});
  const Tensor shape = torch::where(labels.view({count, 1, 1, 1}) == 0, ring, cross);
  return {0.7 * shape + 0.3 * torch::rand(shape.sizes()), labels, distance <= kRadius + 3};
}

nn::Sequential make_net() {
  const auto convolution = [](int64_t in, int64_t out) {
    return nn::Conv2d(torch::nn::Conv2dOptions(in, out, 3).padding(1));
  };
  const auto relu = [] { return nn::ReLU(torch::nn::ReLUOptions(/*inplace=*/true)); };
  return {
      {"stem", nn::Sequential(convolution(1, 8), relu(), nn::MaxPool2d(2))},
      {"features", convolution(8, 16)},
      {"head", nn::Sequential(relu(), nn::AdaptiveMaxPool2d(1), nn::Flatten(), nn::Linear(16, 2))}};
}

void train(nn::Sequential& net) {
  torch::optim::Adam optimizer(net->parameters(), /*lr=*/0.01);
  for (int batch = 0; batch < 200; ++batch) {
    const Images images = draw_images(32);
    optimizer.zero_grad();
    torch::cross_entropy_loss(net(images.pixels), images.labels).backward();
    optimizer.step();
  }
}

// From 0 to 1, in the images' shape.
Tensor grad_cam(nn::Sequential& net, const Images& images) {
  const tenter::Capture capture(*net, {"features"}, {.gradients = true});
  net(images.pixels).gather(1, images.labels.unsqueeze(1)).sum().backward();
  const Tensor weights = capture.gradient("features").mean({2, 3}, /*keepdim=*/true);
  const Tensor coarse =
      (weights * capture.output("features").relu()).sum(1, /*keepdim=*/true).relu();
  Tensor heat = torch::upsample_bilinear2d(coarse, {kSide, kSide}, /*align_corners=*/false);
  heat -= heat.amin({2, 3}, /*keepdim=*/true);
  return heat / heat.amax({2, 3}, /*keepdim=*/true).clamp_min(1e-12);
}

// Eight images above the same with their heat in red, as a PPM file.
void write_picture(const std::string& path, const Tensor& pixels, const Tensor& heat) {
  const auto in_a_row = [](const Tensor& images) {
    return torch::cat(images.slice(0, 0, 8).unbind(), 2);
  };
  const Tensor grey = in_a_row(pixels).expand({3, -1, -1});
  const Tensor heated =
      0.5 * grey + 0.5 * in_a_row(heat) * torch::tensor({1.0, 0.2, 0.0}).view({3, 1, 1});
  const Tensor large =
      torch::cat({grey, heated}, 1).repeat_interleave(4, 1).repeat_interleave(4, 2);
  const Tensor bytes = (255 * large).to(torch::kByte).permute({1, 2, 0}).contiguous();
  std::ofstream file(path, std::ios::binary);
  file << "P6\n" << bytes.size(1) << ' ' << bytes.size(0) << "\n255\n";
  file.write(static_cast<const char*>(bytes.const_data_ptr()), bytes.numel()).flush();
  if (!file) throw std::runtime_error("cannot write " + path + ".");
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) {
    throw std::runtime_error("expected the path of the picture to write, such as cam.ppm.");
  }
  torch::manual_seed(0);
  nn::Sequential net = make_net();
  train(net);
  const Images images = draw_images(100);
  const Tensor heat = grad_cam(net, images);
  write_picture(argv[1], images.pixels, heat);

  const Tensor hottest = heat.flatten(1).argmax(1, /*keepdim=*/true);
  std::cout << "Of 100 new images, "
            << net(images.pixels).argmax(1).eq(images.labels).sum().item<int>()
            << " are told right. The hottest place is at the shape in "
            << images.near_shape.flatten(1).gather(1, hottest).sum().item<int>() << ".\nWrote "
            << argv[1] << '\n';
} catch (const std::exception& error) {
  std::cerr << "grad_cam: " << error.what() << '\n';
  return 1;
}
