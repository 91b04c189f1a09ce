// The agent for KafkaJS.
'use strict'

const readline = require('node:readline')
const { Kafka, CompressionTypes, ConfigResourceTypes, Partitioners } = require('kafkajs')

const say = (...words) => console.log(words.join(' '))

const kafka = new Kafka({
  brokers: process.argv[2].split(','),
  connectionTimeout: 10000,
  logCreator: () => ({ log }) => console.error(JSON.stringify(log)),
})

// KafkaJS gives only the first offset of each batch, so its choice of partitions is noted here.
const partitionOf = new Map()
const producer = kafka.producer({
  createPartitioner: () => {
    const choose = Partitioners.DefaultPartitioner()
    return record => {
      partitionOf.set(record.message.key, choose(record))
      return partitionOf.get(record.message.key)
    }
  },
})
const admin = kafka.admin()
const members = new Map()
const resource = name => ({ type: ConfigResourceTypes.TOPIC, name })

const commands = {
  async produce(topic, codec, first, count) {
    let keys = Array.from({ length: Number(count) }, (_, index) => `${Number(first) + index}`)
    // If a partition moves to a node that has answered its own part of a send, KafkaJS drops that
    // partition's records and resolves without it. So what has no result is sent again.
    while (keys.length > 0) {
      const batches = await producer.send({
        topic,
        compression: { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }[codec],
        messages: keys.map(key => ({ key, value: key.repeat(40), headers: { topic } })),
      })
      for (const { partition, baseOffset } of batches) {
        const own = keys.filter(key => partitionOf.get(key) === partition)
        own.forEach((key, index) => say('acked', key, partition, Number(baseOffset) + index))
        keys = keys.filter(key => !own.includes(key))
      }
    }
  },

  async join(member, groupId, topic) {
    // Having lost its coordinator, it comes back as a new member, and waits out its old session.
    const timing = { sessionTimeout: 10000, heartbeatInterval: 300, maxWaitTimeInMs: 300 }
    const consumer = kafka.consumer({ groupId, ...timing })
    members.set(member, consumer)
    let owned = []
    consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
      say('revoked', member, ...owned)
      owned = payload.memberAssignment[topic] ?? []
      say('assigned', member, ...owned)
    })
    consumer.on(consumer.events.CRASH, ({ payload }) => {
      if (!payload.restart) say('error', member, payload.error)
    })
    await consumer.connect()
    await consumer.subscribe({ topics: [topic], fromBeginning: true })
    await consumer.run({
      eachMessage: async ({ partition, message: { offset, key, value, headers } }) =>
        say('record', member, partition, offset, key, value, headers.topic),
    })
  },

  async leave(member) {
    await members.get(member).disconnect()
  },

  async 'create-topic'(topic, partitions, name, value) {
    const topics = [{ topic, numPartitions: Number(partitions), configEntries: [{ name, value }] }]
    if (!(await admin.createTopics({ topics }))) throw new Error('it exists already')
  },

  async 'count-partitions'(topic) {
    return [(await admin.fetchTopicMetadata({ topics: [topic] })).topics[0].partitions.length]
  },

  async 'add-partitions'(topic, total) {
    await admin.createPartitions({ topicPartitions: [{ topic, count: Number(total) }] })
  },

  async 'get-setting'(topic, name) {
    const resources = [{ ...resource(topic), configNames: [name] }]
    return [(await admin.describeConfigs({ resources })).resources[0].configEntries[0].configValue]
  },

  async 'set-setting'(topic, name, value) {
    await admin.alterConfigs({ resources: [{ ...resource(topic), configEntries: [{ name, value }] }] })
  },

  async 'delete-topic'(topic) {
    await admin.deleteTopics({ topics: [topic] })
  },

  async 'list-groups'() {
    return (await admin.listGroups()).groups.map(group => group.groupId)
  },

  async 'describe-group'(group) {
    const [described] = (await admin.describeGroups([group])).groups
    return [described.state.toLowerCase(), described.members.length]
  },

  async 'sum-offsets'(groupId, topic) {
    const [{ partitions }] = await admin.fetchOffsets({ groupId, topics: [topic] })
    return [partitions.reduce((sum, { offset }) => sum + Math.max(Number(offset), 0), 0)]
  },

  async 'delete-group'(group) {
    await admin.deleteGroups([group])
  },
}

async function serve() {
  await Promise.all([producer.connect(), admin.connect()])
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [command, ...words] = line.split(' ')
    try {
      say('done', ...((await commands[command](...words)) ?? []))
    } catch (error) {
      console.error(error)
      say('failed', error)
    }
  }
  process.exit()
}

serve()
