// Stock layers with hooks: tenter::nn::Linear is tenter::Hooked<torch::nn::Linear>, and so on.
#pragma once

#include <tenter/hooked.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

namespace tenter::nn {

using Dropout = Hooked<torch::nn::Dropout>;
using Embedding = Hooked<torch::nn::Embedding>;
using GELU = Hooked<torch::nn::GELU>;
using Identity = Hooked<torch::nn::Identity>;
using LayerNorm = Hooked<torch::nn::LayerNorm>;
using Linear = Hooked<torch::nn::Linear>;
using ReLU = Hooked<torch::nn::ReLU>;
using Sigmoid = Hooked<torch::nn::Sigmoid>;
using SiLU = Hooked<torch::nn::SiLU>;
using Softplus = Hooked<torch::nn::Softplus>;
using Tanh = Hooked<torch::nn::Tanh>;

}  // namespace tenter::nn
