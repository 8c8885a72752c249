#include "cuda/next_row.h"

namespace fusile::cuda {

void NextRow::declare(const Points& first) {
  std::set<Id> left = layout_.prefetched;
  for (size_t stage = 0; stage < layout_.stages.size(); ++stage) {
    for (const Id id : needed(e_.kernel.body, layout_.stages[stage].effects)) {
      if (left.erase(id) == 0) continue;
      if (!varies_along(e_, id, layout_.stages[stage])) {
        registers_.push_back({e_.fresh("q"), id, stage, std::nullopt});
        continue;
      }
      const size_t points = first(stage).size();
      for (size_t i = 0; i < points; ++i) registers_.push_back({e_.fresh("q"), id, stage, i});
    }
  }
  load(first);
  for (const Register& each : registers_)
    e_.line("{} {} = {};", type_name(e_.kernel.body[each.load].dtype), each.name,
            e_.name(each.next));
}

void NextRow::load(const Points& next) {
  std::map<size_t, std::vector<Point>> points;  // by stage
  std::vector<Id> values;
  for (Register& each : registers_) {
    if (!points.contains(each.stage)) points[each.stage] = next(each.stage);
    each.next = points[each.stage][each.point.value_or(0)].rewrite(each.load);
    values.push_back(each.next);
  }
  e_.compute(values);
}

void NextRow::use(size_t stage, size_t index, Point& point) {
  for (const Register& each : registers_) {
    if (!each.point || (each.point == index && layout_.are_alike(stage, each.stage)))
      point.rewrite.replace(each.load, e_.given(each.name, e_.kernel.body[each.load].dtype));
  }
}

void NextRow::advance() {
  for (const Register& each : registers_) e_.line("{} = {};", each.name, e_.name(each.next));
}

}  // namespace fusile::cuda
