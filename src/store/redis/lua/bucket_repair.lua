-- Changing a bucket after its call was answered.

-- What has drained of the charge since is not given back a second time.
function bucket.undo(counter, now, at, whole_before, fraction_before)
  local whole, fraction = drained(counter, whole_before + counter.hits, fraction_before, max(counter.at - at, 0))
  if whole >= counter.hits then
    whole, fraction = counter.hits, 0
  end
  -- A charge that the cap cut short added no more than the room below the cap.
  local room_whole, room_fraction = minus(counter, counter.highest, counter.highest_fraction, whole_before, fraction_before)
  if is_above(whole, fraction, room_whole, room_fraction) then
    whole, fraction = room_whole, room_fraction
  end
  if not counter.stored then
    save_lowered(counter, now, whole, fraction)
  end
end

-- The first three numbers are a time and the hits since, which join the level as it was then. The others are a
-- time and what was left of those hits by the replica's own count, which is more if the bucket had run empty.
function bucket.add(counter, now, numbers)
  if numbers[2] + numbers[3] + numbers[5] + numbers[6] == 0 then
    return
  end
  bucket.load(counter, min(numbers[1], now))
  local since = counter.at
  local whole, fraction = minus(counter, counter.used + numbers[2] + 1, counter.fraction + numbers[3] - counter.period, 0, 0)
  local left_whole, left_fraction = drained(counter, whole, fraction, max(now - since, 0))
  local own_whole, own_fraction = drained(counter, numbers[5], numbers[6], max(now - numbers[4], 0))
  if is_above(own_whole, own_fraction, left_whole, left_fraction) then
    left_whole, left_fraction = own_whole, own_fraction
  end
  if left_whole + left_fraction == 0 and not counter.stored then
    -- Saved undrained, so that the next replica's hits get only the part of the drain that is left.
    return save(counter, format('%d %d %d', since, whole, fraction), now - since)
  end
  bucket.load(counter, now)
  save_risen(counter, now, capped(counter, left_whole, left_fraction))
end
