#pragma once

#include "tinforge/compare.hpp"
#include "tinforge/engine.hpp"
#include "tinforge/log.hpp"
