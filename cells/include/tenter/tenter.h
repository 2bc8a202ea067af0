// All of tenter.
#pragma once

#include <tenter/cell.h>
#include <tenter/global_hooks.h>
#include <tenter/hooked.h>
#include <tenter/module.h>
#include <tenter/nn.h>
#include <tenter/recurrent.h>
