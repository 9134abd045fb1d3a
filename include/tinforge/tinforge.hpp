#pragma once

#include "tinforge/compare.hpp"
#include "tinforge/device.hpp"
#include "tinforge/engine.hpp"
#include "tinforge/generation.hpp"
#include "tinforge/graph.hpp"
#include "tinforge/log.hpp"
#include "tinforge/state.hpp"
