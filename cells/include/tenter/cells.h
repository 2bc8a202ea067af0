// Ready-made cells. Each is built from its input and hidden widths, and is a cell like any other.
//
//   tenter::Recurrent rnn(tenter::cells::Star(1, 128));
#pragma once

#include <tenter/cells/ind_rnn.h>
#include <tenter/cells/layer_norm_lstm.h>
#include <tenter/cells/li_gru.h>
#include <tenter/cells/lif.h>
#include <tenter/cells/mamba.h>
#include <tenter/cells/min_gru.h>
#include <tenter/cells/mlstm.h>
#include <tenter/cells/peephole_lstm.h>
#include <tenter/cells/slstm.h>
#include <tenter/cells/star.h>
