// All of tenter::nn but the recurrent layers, which are in rnn.h.
#pragma once

#include <tenter/attention.h>
#include <tenter/containers.h>
#include <tenter/hook_point.h>
#include <tenter/stock_layers.h>
#include <tenter/transformer.h>
