-- Every change to a job, each one atomic. ARGV is an operation's name and its arguments as JSON.
--
-- job:ID            string  the job's queue
-- jobs:sequence     string  counts submissions, and so orders them
-- q:Q:job:ID        hash    the job
-- q:Q:log:ID        list    its newest log lines
-- q:Q:stream:ID     list    what it has generated so far, while it runs
-- q:Q:next:ID       set     jobs that wait for its model
-- q:Q:parts:ID      list    the hidden jobs that it was split into
-- q:Q:pending       zset    jobs ready to be claimed, best first
-- q:Q:leases        zset    claimed jobs, and those resting before a retry, by deadline
-- q:Q:limits        zset    started jobs, by the end of their time limit
-- q:Q:open          set     unfinished jobs
-- q:Q:index:STATE   zset    listed jobs, by sequence
-- q:Q:bell          list    Celery messages, each saying only that there is work
-- events            channel the id of each job that changes

local a = cjson.decode(ARGV[2])
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local FINAL = { succeeded = true, failed = true, cancelled = true }
local MAX_LOG_LINES = 1000

local function key(job, name) return 'q:' .. job.queue .. ':' .. name end
local function own(job, name) return key(job, name .. ':' .. job.id) end
local function get(job, field) return redis.call('HGET', own(job, 'job'), field) end
local function set(job, ...) redis.call('HSET', own(job, 'job'), ...) end
local function add(job, field, n) return redis.call('HINCRBY', own(job, 'job'), field, n) end
local function is_open(job) return redis.call('SISMEMBER', key(job, 'open'), job.id) == 1 end
local function holds(job) return is_open(job) and get(job, 'token') == a.token end

-- Its worker is publishing the result, and can no longer be called back.
local function is_sealed(job)
  local token = get(job, 'token')
  return token and token == get(job, 'sealed') and redis.call('ZSCORE', key(job, 'leases'), job.id)
end

local function find(id)
  local queue = redis.call('GET', 'job:' .. id)
  return queue and { id = id, queue = queue }
end

local function changed(job)
  add(job, 'revision', 1)
  redis.call('PUBLISH', 'events', job.id)
end

local function log(job, text)
  local parent = get(job, 'parent')
  if parent then
    text = 'Shard ' .. (get(job, 'part') + 1) .. ': ' .. text
    job = { id = parent, queue = job.queue }
  end
  redis.call('RPUSH', own(job, 'log'), cjson.encode({ time = now, text = text }))
  redis.call('LTRIM', own(job, 'log'), -MAX_LOG_LINES, -1)
end

local function move(job, state)
  if not get(job, 'parent') then
    local old = get(job, 'state')
    if old then redis.call('ZREM', key(job, 'index:' .. old), job.id) end
    redis.call('ZADD', key(job, 'index:' .. state), get(job, 'sequence'), job.id)
  end
  set(job, 'state', state)
  changed(job)
end

local rung = 0
local function ring(job)
  rung = rung + 1
  local id = time[1] .. '-' .. time[2] .. '-' .. rung
  redis.call('LPUSH', key(job, 'bell'), (string.gsub(a.bell, '@ID@', id)))
end

local function enqueue(job)
  redis.call('ZREM', key(job, 'leases'), job.id)
  redis.call('ZADD', key(job, 'pending'), get(job, 'rank'), job.id)
  -- A job that was split has been running all along.
  move(job, get(job, 'parts') and 'running' or 'queued')
  ring(job)
end

local function lease(job)
  redis.call('ZADD', key(job, 'leases'), now + a.lease, job.id)
end

local function create(job, ...)
  redis.call('SET', 'job:' .. job.id, job.queue)
  redis.call('SADD', key(job, 'open'), job.id)
  set(job, 'id', job.id, 'queue', job.queue, 'created', now, ...)
end

local function erase(job)
  redis.call('DEL', 'job:' .. job.id, own(job, 'job'), own(job, 'log'))
end

local function problem(code, cause, remedy)
  return cjson.encode({ code = code, cause = cause, remedy = remedy })
end

local close

local function pass_on(job, waiter)
  local state, failure = get(job, 'state'), get(job, 'error')
  if state == 'succeeded' then return enqueue(waiter) end
  close(waiter, 'failed', failure or problem('dependency_cancelled',
    'The job ' .. job.id .. ', whose model this job needs, was cancelled.', 'Retry this job.'))
end

local function tell_parent(part, parent)
  if get(part, 'state') ~= 'succeeded' then return close(parent, 'failed', get(part, 'error')) end
  local done, total = add(parent, 'parts_done', 1), tonumber(get(parent, 'parts'))
  set(parent, 'progress', done / (total + 1), 'message', done .. ' of ' .. total .. ' shards done')
  if done == total then enqueue(parent) else changed(parent) end
end

function close(job, state, failure)
  if not is_open(job) then return end
  redis.call('SREM', key(job, 'open'), job.id)
  for _, name in ipairs({ 'pending', 'leases', 'limits' }) do
    redis.call('ZREM', key(job, name), job.id)
  end
  set(job, 'finished', now, 'message', '')
  if failure then set(job, 'error', failure) end
  move(job, state)

  local parent = get(job, 'parent')
  if parent then
    parent = { id = parent, queue = job.queue }
    if is_open(parent) then tell_parent(job, parent) end
    return erase(job)
  end
  log(job, failure and 'Failed: ' .. cjson.decode(failure).cause or 'The job ' ..
    (state == 'cancelled' and 'was cancelled.' or 'succeeded.'))
  for _, id in ipairs(redis.call('LRANGE', own(job, 'parts'), 0, -1)) do
    close({ id = id, queue = job.queue }, 'cancelled')
  end
  for _, id in ipairs(redis.call('SMEMBERS', own(job, 'next'))) do
    local waiter = find(id)
    if waiter and is_open(waiter) then pass_on(job, waiter) end
  end
  redis.call('DEL', own(job, 'parts'), own(job, 'next'), own(job, 'stream'))
  for _, name in ipairs({ 'job:' .. job.id, own(job, 'job'), own(job, 'log') }) do
    redis.call('EXPIRE', name, a.history)
  end
end

-- Counts a failed attempt. Returns the count, or nothing once the job has failed for good.
local function strike(job, counter, limit, failure)
  local count = add(job, counter, 1)
  local decoded = cjson.decode(failure)
  log(job, 'Attempt ' .. get(job, 'attempts') .. ' failed: ' .. decoded.cause)
  if count < limit then return count end
  decoded.cause = 'All ' .. count .. ' attempts failed. ' .. decoded.cause
  close(job, 'failed', cjson.encode(decoded))
end

local ops = {}

function ops.submit()
  local known = find(a.id)
  if known then return get(known, 'fingerprint') == a.fingerprint and 'ok' or 'conflict' end
  if redis.call('SCARD', key(a, 'open')) >= a.max_open then return 'full' end
  local sequence = redis.call('INCR', 'jobs:sequence')
  create(a, 'sequence', sequence, 'rank', sequence - a.fields.priority * 2 ^ 40,
    'fingerprint', a.fingerprint)
  for field, value in pairs(a.fields) do set(a, field, value) end
  local needed = a.fields.after and find(a.fields.after)
  if not needed then
    enqueue(a)
  elseif is_open(needed) then
    redis.call('SADD', own(needed, 'next'), a.id)
    set(a, 'message', 'Waiting for ' .. needed.id)
    move(a, 'queued')
  else
    pass_on(needed, a)
  end
  return 'ok'
end

function ops.claim()
  -- A claim whose reply was lost is repeated with the same token, and gets the same job.
  local job = { queue = a.queue, id = redis.call('GET', key(a, 'claim:' .. a.token)) }
  if not (job.id and holds(job)) then
    job.id = redis.call('ZPOPMIN', key(a, 'pending'))[1]
    if not job.id then return nil end
    redis.call('SET', key(a, 'claim:' .. a.token), job.id, 'EX', math.ceil(a.lease))
    set(job, 'token', a.token, 'worker', a.worker)
    -- Merging shards belongs to the attempt that made them.
    if not get(job, 'parts') or add(job, 'merges', 1) > 1 then add(job, 'attempts', 1) end
    if not get(job, 'parent') then
      log(job, 'Attempt ' .. get(job, 'attempts') .. ' runs on ' .. a.worker .. '.')
      if redis.call('HSETNX', own(job, 'job'), 'started', now) == 1 then
        redis.call('ZADD', key(job, 'limits'), now + get(job, 'time_limit'), job.id)
      end
    end
    move(job, 'running')
  end
  lease(job)
  local parent = get(job, 'parent')
  local whole = parent and { id = parent, queue = job.queue } or job
  return { job.id, whole.id, get(whole, 'submission'), get(whole, 'created'),
    get(job, 'carried'), get(job, 'part'), get(job, 'parts') }
end

function ops.renew()
  if not holds(a) then return 0 end
  -- The lease ran out, but nobody else has taken the job.
  if redis.call('ZREM', key(a, 'pending'), a.id) == 1 then
    add(a, 'crashes', -1)
    move(a, 'running')
  end
  lease(a)
  if a.seal then
    set(a, 'sealed', a.token)
  end
  return 1
end

function ops.report()
  if not holds(a) then return 0 end
  if a.message ~= get(a, 'message') then log(a, a.message) end
  set(a, 'progress', math.max(a.progress, get(a, 'progress') or 0), 'message', a.message)
  changed(a)
  return 1
end

-- A repeated attempt makes the same pieces again, and those already there are passed over.
function ops.emit()
  if not holds(a) then return 0 end
  local known = redis.call('LLEN', own(a, 'stream')) - a.start
  if known < 0 then return 1 end
  for index = known + 1, #a.pieces do redis.call('RPUSH', own(a, 'stream'), a.pieces[index]) end
  set(a, 'progress', a.progress)
  changed(a)
  return 1
end

local function let_go()
  if not holds(a) then return false end
  redis.call('HDEL', own(a, 'job'), 'token')
  redis.call('DEL', key(a, 'claim:' .. a.token))
  redis.call('ZREM', key(a, 'pending'), a.id)
  redis.call('ZREM', key(a, 'leases'), a.id)
  return true
end

function ops.succeed()
  if not let_go() then return 0 end
  if a.result then set(a, 'result', a.result, 'progress', 1) end
  close(a, 'succeeded')
  return 1
end

function ops.fail()
  if not let_go() then return 0 end
  if not a.counter then
    close(a, 'failed', a.problem)
    return 1
  end
  local count = strike(a, a.counter, a.limit, a.problem)
  if count and a.rest then
    redis.call('ZADD', key(a, 'leases'), now + math.min(a.rest * 2 ^ (count - 1), 60), a.id)
    move(a, 'queued')
  elseif count then
    enqueue(a)
  end
  return 1
end

function ops.hand_over()
  if not let_go() then return 0 end
  add(a, 'attempts', -1)
  log(a, 'The worker is stopping, and handed the job over.')
  enqueue(a)
  return 1
end

function ops.split()
  if not let_go() then return 0 end
  set(a, 'parts', a.parts, 'message', '0 of ' .. a.parts .. ' shards done')
  for index = 0, a.parts - 1 do
    -- The padding keeps shards in order; the rank lets whole jobs of equal priority go first.
    local part = { id = string.format('%s.%06d', a.id, index), queue = a.queue }
    create(part, 'parent', a.id, 'part', index, 'rank', get(a, 'rank') + 2 ^ 39)
    redis.call('RPUSH', own(a, 'parts'), part.id)
    enqueue(part)
  end
  move(a, 'running')
  return 1
end

function ops.forward()
  if not let_go() then return 0 end
  local moved = { id = a.id, queue = a.to }
  local limit = redis.call('ZSCORE', key(a, 'limits'), a.id)
  redis.call('ZREM', key(a, 'limits'), a.id)
  redis.call('ZREM', key(a, 'index:' .. get(a, 'state')), a.id)
  redis.call('SMOVE', key(a, 'open'), key(moved, 'open'), a.id)
  for _, name in ipairs({ 'job', 'log', 'next' }) do
    if redis.call('EXISTS', own(a, name)) == 1 then
      redis.call('RENAME', own(a, name), own(moved, name))
    end
  end
  redis.call('SET', 'job:' .. a.id, a.to)
  redis.call('ZADD', key(moved, 'limits'), limit, a.id)
  set(moved, 'queue', a.to, 'carried', a.carried)
  add(moved, 'attempts', -1) -- The next step belongs to the same attempt.
  enqueue(moved)
  return 1
end

-- In one step, because a job may move between queues.
function ops.read()
  local job = find(a.id)
  return job and redis.call('HMGET', own(job, 'job'), unpack(a.fields))
end

function ops.cancel()
  local job = find(a.id)
  if job and not is_sealed(job) then close(job, 'cancelled') end
end

function ops.delete()
  local job = find(a.id)
  if not job then return 1 end
  if is_open(job) then return 0 end
  redis.call('ZREM', key(job, 'index:' .. get(job, 'state')), job.id)
  erase(job)
  return 1
end

local function due(name)
  return redis.call('ZRANGE', key(a, name), '-inf', now, 'BYSCORE', 'LIMIT', 0, 1000)
end

function ops.reap()
  for _, id in ipairs(due('limits')) do
    local job = { id = id, queue = a.queue }
    if not is_sealed(job) then
      close(job, 'failed', problem('time_limit',
        'The job passed its time limit of ' .. get(job, 'time_limit') .. ' s.',
        'Submit it again with a longer time limit.'))
    end
  end
  for _, id in ipairs(a.expire_leases and due('leases') or {}) do
    local job = { id = id, queue = a.queue }
    if is_open(job) and (not get(job, 'token') or strike(job, 'crashes', a.limit, problem('crashed',
      'The worker ' .. get(job, 'worker') .. ' died or lost its link while it ran the job.',
      'See that worker\'s log; it may have run out of memory.'))) then
      enqueue(job)
    end
  end
  local unrung = redis.call('ZCARD', key(a, 'pending')) - redis.call('LLEN', key(a, 'bell'))
  for _ = 1, math.min(unrung, 1000) do ring(a) end
  for state in pairs(FINAL) do
    local index = key(a, 'index:' .. state)
    for _, id in ipairs(redis.call('ZRANGE', index, 0, 499)) do
      if find(id) then break end
      redis.call('ZREM', index, id)
    end
  end
end

return ops[ARGV[1]]()
