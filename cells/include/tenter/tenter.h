// All of tenter.
#pragma once

#include <tenter/capture.h>
#include <tenter/cell.h>
#include <tenter/checkpoint.h>
#include <tenter/clone.h>
#include <tenter/containers.h>
#include <tenter/global_hooks.h>
#include <tenter/graph_cache.h>
#include <tenter/guard.h>
#include <tenter/hook_state.h>
#include <tenter/hooked.h>
#include <tenter/module.h>
#include <tenter/nn.h>
#include <tenter/observe.h>
#include <tenter/parametrize.h>
#include <tenter/recurrent.h>
#include <tenter/rnn.h>
#include <tenter/scan.h>
#include <tenter/seal.h>
#include <tenter/stacked.h>
#include <tenter/state_dict.h>
#include <tenter/stream.h>
#include <tenter/substitute.h>
#include <tenter/tie_weights.h>
